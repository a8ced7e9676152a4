"""An upgrade from the release with format 1, whose binary LOOKALIKE_TEST_OLD_BINARY names."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from ledger import Ledger, item
from nodes import DEADLINE_SECONDS, start
from processes import wait_for

OLD_BINARY = os.environ.get("LOOKALIKE_TEST_OLD_BINARY")
pytestmark = pytest.mark.skipif(not OLD_BINARY, reason="LOOKALIKE_TEST_OLD_BINARY is not set")


def start_old(*nodes):
    for node in nodes:
        node.new_binary, node.binary = node.binary, OLD_BINARY
    return start(*nodes)


def upgrade(node):
    node.kill()
    node.binary = node.new_binary
    node.launch()


def refuses_to_start(node):
    node.kill()
    node.launch()
    return node.process.wait(DEADLINE_SECONDS) != 0


def test_a_rolling_upgrade_under_writes_loses_none(site):
    nodes = start_old(*site.plan(2, replicas=2))
    ledger = Ledger(nodes[0], items=500)
    wait_for(lambda: len(site.s3.sizes(f"{site.prefix}/checkpoints/")) >= 3)
    writers = nodes[:2]
    with ledger.traffic(writers):
        upgrade(nodes[2])
        wait_for(lambda: "waiting for every shard" in nodes[2].log.read_text(), nodes[2].process)
        ledger.await_writes(20)
        with pytest.raises(grpc.RpcError, match="waiting for every shard"):
            nodes[2].call("Delete", ids=["nobody"])
        assert not nodes[2].is_ready() and nodes[0].is_ready()

        nodes[3].wipe()
        upgrade(nodes[3])
        wait_for(lambda: nodes[2].is_ready() and nodes[3].is_ready())
        for old in nodes[:2]:
            with pytest.raises(grpc.RpcError):
                old.call("Insert", items=[item("too late")])
        writers[:] = nodes[2:]
        ledger.await_writes(20)
    ledger.check(*nodes[2:])

    assert refuses_to_start(nodes[0])
    for node in nodes[:2]:
        upgrade(node)
    wait_for(lambda: all(node.is_ready() for node in nodes))
    wait_for(lambda: not site.s3.sizes(f"{site.prefix}/checkpoints/"))
    nodes[0].wipe()
    ledger.check(*start(nodes[0]), *nodes)


def test_an_old_writer_that_was_paused_until_all_is_reclaimed_acknowledges_nothing(site):
    steady, paused = start_old(site.node(), site.node(proxied=True))
    ledger = Ledger(steady)
    ledger.check(paused)
    trap = paused.proxy.trap(lands_first=False)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(paused.call, "Insert", items=[item("late")])
        assert trap.sprung.wait(DEADLINE_SECONDS)
        ledger.put(steady, "before")
        upgrade(steady)
        wait_for(steady.is_ready, steady.process)
        ledger.put(steady, "after")
        steady.call("Compact")
        trap.released.set()
        assert isinstance(write.exception(), grpc.RpcError)
    ledger.check(steady)
    assert refuses_to_start(paused)
    paused.wipe()
    assert refuses_to_start(paused)


@pytest.mark.parametrize("origin", ["node", "restore"])
def test_an_old_node_refuses_a_new_bucket(site, origin):
    if origin == "node":
        start(site.node())
    else:
        (single,) = start(site.single())
        Ledger(single)
        site.command("backup", site.folder / "all.tar", f"--server=http://{single.address}")
        site.command("restore", site.folder / "all.tar", f"--store={site.url}")
    old = site.node()
    old.binary = OLD_BINARY
    assert refuses_to_start(old)
    assert "newer release" in old.log.read_text()
