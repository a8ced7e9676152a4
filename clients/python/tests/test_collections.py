import pytest
from grpc import StatusCode
from lookalike import Client, Code, Error, Item
from support import random_codes


def test_collections_and_aliases_are_made_listed_and_removed(connect, server, name):
    with connect(server.address, collection=f"{name}-live") as client:
        (model,) = client.models()
        made = client.create_collection(name, model=model.name)
        assert (made.bits, made.fingerprint) == (model.bits, model.fingerprint)
        assert made in client.collections()

        client.create_collection(f"{name}-live", bits=8)
        client.set_alias(f"{name}-live", name, replace=True)
        assert (client.collection().name, client.collection().aliases) == (name, [f"{name}-live"])
        client.delete_alias(f"{name}-live")
        client.delete_collection(name)
        with pytest.raises(Error) as raised:
            client.insert([Item("a", Code(b"\0"))])
        assert raised.value.code == StatusCode.NOT_FOUND
        assert name not in [collection.name for collection in client.collections()]


def test_a_long_call_stays_with_its_collection_when_the_alias_moves(connect, server, name):
    ids, codes = random_codes(25_000)
    with Client(server.address) as admin, connect(server.address, collection=name) as client:
        old, new = (admin.create_collection(f"{name}-{age}", bits=64).name for age in "ab")

        def moving(values):
            admin.set_alias(name, old)
            yield from values[:-1]
            admin.set_alias(name, new)
            yield values[-1]

        admin.set_alias(name, old)
        client.insert(moving([Item(*pair) for pair in zip(ids, codes, strict=True)]))
        assert (admin.collection(old).count, admin.collection(new).count) == (25_000, 0)
        assert all(client.search_many(moving(codes[:2500]), k=1))
        assert client.delete(moving(ids)) == 25_000


def test_another_models_fingerprint_is_refused(client):
    code = Code(bytes(32))
    (failure,) = client.insert([Item("a", code)], fingerprint="other").failures
    assert failure.error.code == StatusCode.FAILED_PRECONDITION
    with pytest.raises(Error, match="FAILED_PRECONDITION"):
        client.search(code, fingerprint="other")


def test_every_read_carries_the_sequence(codes_client):
    ids, codes = random_codes(2)
    before = codes_client.sequence
    codes_client.insert_codes(ids, codes)
    inserted = codes_client.sequence
    codes_client.delete(ids[:1])
    assert before < inserted < codes_client.sequence

    codes_client.sequence += 10**6
    reads = [
        lambda: codes_client.search(codes[0]),
        lambda: codes_client.get(ids),
        lambda: list(codes_client.items()),
        lambda: list(codes_client.duplicates()),
    ]
    for read in reads:
        with pytest.raises(Error, match="min_sequence"):
            read()
    assert "min_sequence" in codes_client.search_many(codes)[0].message


def test_a_view_of_another_collection_shares_the_sequence(server, name):
    with Client(server.address) as client:
        client.create_collection(name, bits=64)
        other = client.using(name)
        other.insert_codes(*random_codes(3))
        assert (client.collection().name, other.collection().count) == ("default", 3)
        assert client.sequence == other.sequence > 0
