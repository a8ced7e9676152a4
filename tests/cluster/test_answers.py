"""A cluster answers as a single node does."""

import grpc
from history import History
from ledger import Ledger, item, refusal
from nodes import introduce, start


def test_three_shards_of_two_replicas_answer_as_a_single_node(site):
    shards = [f"{shard}/3" for shard in (0, 1, 2, 0, 1, 2, "none")]
    single, *nodes = start(site.single(), *introduce([site.node(shard) for shard in shards]))
    history = History(single, nodes, seed=1).begin()
    history.run(100)
    exercised = "Search.next_page_token List.next_page_token Get.items Insert.errors refusals"
    exercised += " SetAttributes.updated SetAttributes.errors Delete.deleted SetAlias.sequence"
    assert min(history.seen[kind] for kind in exercised.split()) >= 3, history.seen


def test_replies_that_fill_up_end_where_a_single_nodes_do(site):
    single, *nodes = start(site.single(), *site.plan(3, checkpoint_interval=60))
    history = History(single, nodes, seed=2)
    history.both("CreateCollection", name="default", bits=64)
    items = [item(str(number)) for number in range(260)]
    for large in items:
        large.attributes["text"] = large.id.ljust(55_000, ".")
    for first in range(0, len(items), 65):
        history.both("Insert", items=items[first : first + 65])

    query = {"code": bytes(8), "k": 1000, "min_sequence": history.sequence}
    history.pages("Search", **query)
    history.pages("List", page_size=1000, min_sequence=history.sequence)
    history.both("BatchSearch", requests=[query | {"code": item.code} for item in items[:3]])
    assert history.both("Get", ids=[item.id for item in items]) is None
    assert history.seen["Search.next_page_token"] == history.seen["List.next_page_token"] == 3


def test_duplicates_are_found_across_shards(site):
    single, *nodes = start(site.single(), *site.plan(3))
    history = History(single, nodes, seed=3).begin()
    fields = {"collection": "narrow", "max_distance": 1, "min_sequence": history.sequence}
    expected, found = (
        [group for reply in node.call("FindDuplicates", **fields) for group in reply.groups]
        for node in (single, nodes[0])
    )
    assert expected and found == expected


def test_min_sequence_shows_a_write_on_a_node_that_nobody_told(site):
    writer, stranger = start(site.node(), site.node())
    ledger = Ledger(writer)
    for number in range(5):
        ledger.put(writer, f"new-{number}")
        ledger.check(stranger)
        sequence = ledger.delete(writer, f"first-{number}").sequence
        assert not stranger.call("Get", ids=[f"first-{number}"], min_sequence=sequence).items


def test_a_new_collection_is_known_at_once_on_a_node_that_nobody_told(site):
    maker, stranger = start(site.node(), site.node())
    for name in "abc":
        maker.call("CreateCollection", name=name, bits=64)
        assert stranger.call("Insert", collection=name, items=[item("one")]).stored == 1


def test_a_write_follows_an_alias_that_another_node_has_just_moved(site):
    mover, stranger = start(site.node(), site.node())
    for name in "ab":
        mover.call("CreateCollection", name=name, bits=64)
    for id, name in zip("12345", "ababa"):
        mover.call("SetAlias", alias="current", collection=name)
        sequence = stranger.call("Insert", collection="current", items=[item(id)]).sequence
        assert mover.call("Get", collection=name, ids=[id], min_sequence=sequence).items


def test_a_min_sequence_past_the_log_is_refused(site):
    first, _ = start(*site.plan(2))
    beyond = Ledger(first).sequence + 1
    reason = refusal(grpc.StatusCode.FAILED_PRECONDITION, first.call, "List", min_sequence=beyond)
    assert "min_sequence" in reason
