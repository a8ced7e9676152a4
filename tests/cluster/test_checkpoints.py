"""Checkpoints: the space that they free, new shard counts, and backups."""

import pytest
from history import History
from ledger import Ledger
from nodes import introduce, start
from processes import Failed, wait_for


def test_writes_that_closely_follow_a_checkpoint_get_one_too(site):
    (node,) = start(site.node())
    ledger = Ledger(node)
    for turn in range(3):
        wait_for(lambda: site.checkpointed(1) == ledger.sequence)
        ledger.put(node, *(f"{turn}-{number}" for number in range(500)))
    wait_for(lambda: site.checkpointed(1) == ledger.sequence)


def test_a_new_shard_count_takes_over_under_writes_and_the_old_space_is_freed(site):
    old = start(*site.plan(3))
    ledger = Ledger(old[0], items=500)
    first = ledger.delete(old[1], *list(ledger.codes)[::3]).sequence
    writers = list(old)
    with ledger.traffic(writers):
        # With the start of the log gone, only the checkpoints can give the items.
        wait_for(lambda: site.is_reclaimed(first))
        new = start(*site.plan(2))
        writers += new
        ledger.await_writes(30)
    ledger.check(*old, *new)

    for node in old:
        node.kill()
    ledger.delete(new[0], "first-1")
    wait_for(lambda: site.is_reclaimed(ledger.sequence))
    kept = [f"{ledger.sequence:020}-{shard}" for shard in ("0-of-2", "1-of-2", "none-of-1")]
    wait_for(lambda: [name.split(".")[0] for name in site.objects("checkpoints")] == kept)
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
