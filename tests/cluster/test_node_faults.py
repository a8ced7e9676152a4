"""Nodes that die, stall, or lose their disks."""

import time
from contextlib import closing

import grpc
import pytest
from faults import Relay
from ledger import QUERY, Ledger, refusal, search
from nodes import start
from processes import wait_for

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def test_kills_and_wiped_disks_lose_no_write_and_stop_no_search(site):
    nodes = start(*site.plan(3, replicas=2))
    ledger = Ledger(nodes[0])
    settled = ledger.nearest()
    with ledger.traffic(nodes):
        for victims, wiped in (nodes[:3], False), (nodes[3:], True), (nodes[::2], True):
            ledger.await_writes(10)
            for victim in victims:
                victim.wipe() if wiped else victim.kill()
            for survivor in set(nodes) - set(victims):
                assert [hit for hit in search(survivor) if "first" in hit[1]] == settled
            ledger.await_writes(10)
            start(*victims)
    ledger.check(*nodes)

    for node in nodes:
        node.wipe()
    ledger.check(*start(*nodes))


def test_a_wiped_node_is_ready_only_once_it_has_every_write(site):
    (node,) = start(site.node(checkpoint_interval=600, proxied=True))
    ledger = Ledger(node)
    for number in range(20):
        ledger.delete(node, f"first-{number}")
    node.wipe()
    node.proxy.latency = 0.2
    start(node)
    assert search(node) == ledger.nearest()


def test_an_acknowledgement_waits_for_a_node_that_has_just_become_ready(site):
    writer, restarted = start(*site.plan(1, replicas=2, proxied=True))
    ledger = Ledger(writer)
    for number in range(5):
        restarted.kill()
        start(restarted)
        ledger.delete(writer, f"first-{number}")
        assert restarted.call("GetCollection").count == len(ledger.codes)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip, lambda path: path.write_bytes(path.read_bytes()[:-5]), lambda path: path.unlink()],
    ids=["flipped", "shortened", "removed"],
)
def test_a_damaged_cache_is_filled_again(site, damage):
    (node,) = start(site.node())
    ledger = Ledger(node)
    for number, kind in enumerate(["*.segment", "*.log", "*.manifest"]):
        # An orderly stop seals a segment, and a kill leaves a log.
        node.stop()
        start(node)
        ledger.delete(node, f"first-{number}")
        node.kill()
        damage(max(node.data.glob(f"*/store-*/{kind}"), key=lambda path: path.stat().st_size))
        ledger.check(*start(node))


def test_a_paused_replica_is_passed_over(site):
    *others, paused = start(*site.plan(2, replicas=2))
    ledger = Ledger(others[0])
    ledger.check(*others)
    paused.pause()
    for _ in range(10):
        assert search(others[0], timeout=1.5) == ledger.nearest()
    assert ledger.delete(others[0], *list(ledger.codes)[:20]).deleted == 20
    ledger.check(*others)
    paused.resume()
    ledger.check(paused)


def test_a_slow_replica_is_passed_over(site):
    asker, quick, slow = nodes = [site.node(shard) for shard in ("0/2", "1/2", "1/2")]
    relay = site.enter_context(closing(Relay(slow.port.number)))
    for node in nodes:
        node.options.append(f"--peers={asker.address},{quick.address},{relay.address}")
    start(*nodes)
    ledger = Ledger(slow)
    ledger.check(asker)
    # Not so slow that its greetings go unanswered.
    relay.delay = 0.8
    late = 0
    for _ in range(30):
        began = time.monotonic()
        assert search(asker) == ledger.nearest()
        late += time.monotonic() - began >= relay.delay
    assert late <= 1


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_missing_shard_is_an_error_unless_a_partial_answer_is_allowed(site, fault):
    nodes = asker, missing, _ = start(*site.plan(3))
    ledger = Ledger(asker)
    getattr(missing, fault)()

    assert "shard 1 of 3" in refusal(UNAVAILABLE, search, asker)
    assert "shard 1 of 3" in refusal(UNAVAILABLE, asker.call, "List")
    assert "shard 1 of 3" in refusal(UNAVAILABLE, asker.call, "Get", ids=ledger.codes)
    assert "shard 1 of 3" in refusal(UNAVAILABLE, asker.call, "GetCollection")
    queries = [{"code": QUERY, "k": 100, "allow_partial": allowed} for allowed in (False, True)]
    whole, partial = asker.call("BatchSearch", requests=queries).responses
    assert (whole.error.code, list(whole.hits)) == (UNAVAILABLE.value[0], [])
    assert partial.missing_shards == [1]

    found = {hit.id for hit in partial.hits}
    assert 0 < len(found) < len(ledger.codes)
    assert search(asker, allow_partial=True) == [hit for hit in ledger.nearest() if hit[1] in found]
    for id in ledger.codes.keys() - found if fault == "kill" else []:
        refusal(UNAVAILABLE, asker.call, "Get", ids=[id])

    ledger.put(asker, *(f"meanwhile-{number}" for number in range(20)))
    missing.kill()
    start(missing)
    for node in nodes:
        wait_for(lambda: not node.call("Search", **queries[1]).missing_shards)
    ledger.check(*nodes)
