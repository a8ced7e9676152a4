"""Checkpoints: the space that they free, new shard counts, and backups."""

import grpc
import pytest
from history import History
from ledger import Ledger, item, refusal
from nodes import introduce, messages, start
from processes import Failed, wait_for


def test_writes_that_closely_follow_a_checkpoint_get_one_too(site):
    (node,) = start(site.node())
    ledger = Ledger(node)
    for turn in range(3):
        wait_for(lambda: site.checkpointed(1) == ledger.sequence)
        ledger.put(node, *(f"{turn}-{number}" for number in range(500)))
    wait_for(lambda: site.checkpointed(1) == ledger.sequence)


def test_a_new_shard_count_takes_over_under_writes_and_the_old_space_is_freed(site):
    old = start(*site.plan(3, erase_within=30))
    ledger = Ledger(old[0], items=500)
    first = ledger.delete(old[1], *list(ledger.codes)[::3]).sequence
    writers = list(old)
    with ledger.traffic(writers):
        # With the start of the log gone, only the checkpoints can give the items.
        wait_for(lambda: site.is_reclaimed(first))
        new = start(*site.plan(2, erase_within=30))
        writers += new
        ledger.await_writes(30)
    ledger.check(*old, *new)

    for node in old:
        node.kill()
    ledger.delete(new[0], "first-1")
    wait_for(lambda: site.is_reclaimed(ledger.sequence))
    kept = {"0-of-2", "1-of-2", "none-of-1"}
    wait_for(lambda: {name.split("/")[0] for name in site.objects("checkpoints")} == kept)
    wait_for(lambda: [found["sequence"] for found in site.checkpoints()] == [ledger.sequence] * 3)
    shards = [f"{shard}/5" for shard in (*range(5), "none")]
    ledger.check(*new, *start(*introduce([site.node(shard) for shard in shards])))


def test_a_backup_goes_from_a_single_node_to_a_bucket_and_back(site):
    (single,) = start(site.single())
    history = History(single, [], seed=4)
    history.nodes = start(site.single())
    history.begin().run(10)
    archive = site.folder / "single.tar"
    site.command("backup", archive, f"--server=http://{single.address}")
    site.command("restore", archive, f"--store={site.url}")
    with pytest.raises(Failed, match="another prefix"):
        site.command("restore", archive, f"--store={site.url}")

    history.nodes = cluster = start(*site.plan(3))
    history.run(10)
    wait_for(lambda: site.checkpointed(3))
    history.run(5)
    for source in f"--store={site.url}", f"--server=http://{cluster[1].address}":
        copy = site.single()
        archive = copy.data.with_suffix(".tar")
        site.command("backup", archive, source)
        site.command("restore", archive, f"--data={copy.data}")
        history.nodes = start(copy)
        for _ in range(10):
            history.read()


SECRET = "only-the-deleted-item-says-this"


def put_secret(ledger, node):
    secret = messages.Item(id="secret", code=bytes(8), attributes={"note": SECRET})
    return ledger.note(node.call("Insert", items=[secret]), {"secret": secret.code}).sequence


def test_replicas_upload_only_new_files_and_a_new_node_goes_on_from_them(site):
    nodes = start(*site.plan(1, replicas=2))
    ledger = Ledger(nodes[0], items=1)
    nodes[0].call("CreateCollection", name="large", bits=64)
    nodes[0].call("Insert", collection="large", items=[item(f"{n:0200}") for n in range(20_000)])

    def added(node):
        before = site.objects("checkpoints")
        ledger.put(node, f"new-{ledger.writes}")
        wait_for(lambda: site.checkpointed(1) == ledger.sequence)
        return sum(size for name, size in site.objects("checkpoints").items() if name not in before)

    added(nodes[0])
    whole = max(found["bytes"] for found in site.checkpoints())
    assert added(nodes[1]) < whole / 20
    for node in nodes:
        node.wipe()
    assert added(*start(nodes[0])) < whole / 20


def test_compact_erases_deleted_data_from_the_bucket_and_every_cache(site):
    *nodes, absent = start(*site.plan(2, replicas=2, checkpoint_interval=600))
    ledger = Ledger(nodes[0])
    put_secret(ledger, nodes[0])
    nodes[0].call("Compact")
    assert any("checkpoints" in str(place) for place in site.holds(SECRET.encode()))

    absent.kill()
    ledger.delete(nodes[1], "secret")
    assert absent.address in refusal(grpc.StatusCode.UNAVAILABLE, nodes[1].call, "Compact")
    assert all(str(absent.data) in str(place) for place in site.holds(SECRET.encode()))
    start(absent)
    with ledger.traffic(nodes):
        ledger.await_writes(5)
        nodes[2].call("Compact")
    assert not site.holds(SECRET.encode())
    nodes[0].wipe()
    ledger.check(*start(nodes[0]), absent)


def test_deleted_data_leaves_the_bucket_and_every_cache_unasked(site):
    nodes = start(*site.plan(1, replicas=2, checkpoint_interval=600, erase_within=8))
    ledger = Ledger(nodes[0], items=2000)
    sequence = put_secret(ledger, nodes[0])
    wait_for(lambda: site.checkpointed(1) == sequence)
    assert any("checkpoints" in str(place) for place in site.holds(SECRET.encode()))
    ledger.delete(nodes[0], "secret")
    wait_for(lambda: not site.holds(SECRET.encode()))
    ledger.check(*nodes)
