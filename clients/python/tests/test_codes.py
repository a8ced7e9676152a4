import datetime

import numpy as np
import pytest
from grpc import StatusCode
from lookalike import Code, Error, Id, Item
from support import random_codes

ZERO = Code(bytes(8))


def ranking(ids, codes, query):
    distances = np.unpackbits(codes ^ query, axis=1).sum(axis=1)
    return sorted(zip(distances.tolist(), ids))


def pairs(hits):
    return [(hit.distance, hit.id) for hit in hits]


def test_a_search_follows_its_pages_and_agrees_with_numpy(codes_client):
    ids, codes = random_codes(23_000)
    assert codes_client.insert_codes(ids, codes).stored == len(ids)
    expected = ranking(ids, codes, codes[7])
    assert pairs(codes_client.search(codes[7])) == expected[:10]
    assert pairs(codes_client.search(codes[7], k=10_001)) == expected[:10_001]
    assert pairs(codes_client.search(Id(ids[7]), k=None)) == expected[1:]
    assert pairs(codes_client.search(codes[7], k=None, max_distance=0)) == expected[:1]
    assert [item.id for item in codes_client.items()] == ids
    assert list(codes_client.get([*ids, "", "unknown"])) == ids
    assert codes_client.delete(ids) == len(ids)


def test_bits_packed_rows_and_returned_codes_are_the_same_code(codes_client):
    ids, codes = random_codes(50)
    bits = np.unpackbits(codes, axis=1).astype(bool)
    codes_client.insert_codes(np.array(ids), np.asfortranarray(bits))
    stored = codes_client.get([ids[3]])[ids[3]].code
    assert stored == codes[3].tobytes()
    for query in [bits[3], codes[3], stored]:
        assert pairs(codes_client.search(query, k=1)) == [(0, ids[3])]


@pytest.mark.parametrize(
    ("codes", "reason"),
    [
        (np.zeros((2, 64), np.float32), "x > 0"),
        (np.zeros((2, 64), np.uint8), "8 uint8, not 64"),
        (np.zeros((2, 60), bool), "64 bool, not 60"),
        (np.zeros(2, np.uint8), "a row for each code"),
    ],
)
def test_an_array_that_is_not_these_codes_is_refused(codes_client, codes, reason):
    with pytest.raises(Error, match=reason):
        codes_client.insert_codes(["a", "b"], codes)


def test_a_batch_keeps_its_order_and_a_bad_query_fails_alone(codes_client):
    ids, codes = random_codes(2500)
    codes_client.insert_codes(ids, codes)
    first, *found, last = codes_client.search_many([np.zeros(8), *codes, Id("unknown")], k=1)
    assert (first.code, last.code) == (StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND)
    assert [hits[0].id for hits in found] == ids


def test_items_too_large_for_one_reply_all_come_back(codes_client):
    ids, codes = random_codes(150)
    codes_client.insert(Item(id, code, {"text": "x" * 50_000}) for id, code in zip(ids, codes))
    assert list(codes_client.get(ids)) == ids
    batch = codes_client.search_many(codes[:3], k=100)
    assert list(map(pairs, batch)) == [ranking(ids, codes, code)[:100] for code in codes[:3]]


def test_attributes_come_back_and_can_be_filtered_and_replaced(codes_client):
    attributes = {"shop": "a", "price": 2.5, "count": 3, "new": True, "tags": ["x", "y"]}
    from_numpy = {"count": np.int64(4), "new": np.False_, "tags": ("z",)}
    codes_client.insert([Item("a", ZERO, attributes), Item("b", ZERO, from_numpy)])
    (hit,) = codes_client.search(ZERO, filter="count < 4")
    assert hit.attributes == attributes and type(hit.attributes["count"]) is int
    assert codes_client.get(["b"])["b"].attributes == {"count": 4, "new": False, "tags": ["z"]}

    report = codes_client.set_attributes({"unknown": {}, "a": {"shop": "b"}})
    assert (report.stored, [failure.id for failure in report.failures]) == (1, ["unknown"])
    assert [item.attributes for item in codes_client.items(filter="shop:*")] == [{"shop": "b"}]
    assert codes_client.delete(filter='shop = "b"') == 1


def test_a_bad_item_fails_alone(codes_client, caplog):
    bad = [
        Item("short", Code(b"\0")),
        Item("null", ZERO, {"a": None}),
        Item("date", ZERO, {"a": datetime.date.today()}),
        Item("huge", ZERO, {"a": 2**60}),
        Item("list", [0, 1]),
        Item("\udce9", ZERO),
        Item(7, ZERO),
    ]
    report = codes_client.insert([Item("first", ZERO), *bad, Item("last", ZERO)])
    assert {failure.id for failure in report.failures} == {item.id for item in bad}
    assert [item.id for item in codes_client.items()] == ["first", "last"]
    assert report.stored == 2 and "7 failed" in caplog.text


def test_a_careless_deletion_removes_nothing(codes_client):
    codes_client.insert([Item("a", ZERO)])
    with pytest.raises(TypeError):
        codes_client.delete("cat")
    with pytest.raises(ValueError):
        codes_client.delete()
    assert codes_client.delete([]) == 0
    assert codes_client.collection().count == 1


def test_a_large_group_of_duplicates_comes_whole(codes_client):
    ids = [f"{number:04}" for number in range(2500)]
    codes_client.insert(Item(id, ZERO) for id in ids)
    codes_client.insert([Item("y", Code(b"\xff" * 8)), Item("z", Code(b"\xff" * 7 + b"\xfe"))])
    shares = []
    large, small = codes_client.duplicates(progress=shares.append)
    assert (large.ids, large.distances) == (ids, [0] * 2500)
    assert (small.kind, small.ids, small.distances) == ("similar", ["y", "z"], [0, 1])
    assert shares[-1] == 1
