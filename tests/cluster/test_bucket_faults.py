"""A bucket that is down, loses answers, or cannot keep a log."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from ledger import Ledger, attempt, item, refusal, search
from nodes import DEADLINE_SECONDS, start
from processes import Failed, wait_for

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def test_in_an_outage_searches_go_on_and_writes_fail_until_it_ends(site):
    nodes = start(*site.plan(2, replicas=2, proxied=True))
    ledger = Ledger(nodes[0])
    ledger.check(*nodes)
    for node, outage in zip(nodes, ["reset", "silence", "silence", "reset"]):
        node.proxy.cut(outage)
    insert, delete = ("Insert", {"items": [item("refused")]}), ("Delete", {"ids": ["first-0"]})
    with ThreadPoolExecutor(4) as pool:
        writes = [
            pool.submit(refusal, UNAVAILABLE, node.call, method, **fields)
            for node, (method, fields) in zip(nodes, [insert, insert, delete, delete])
        ]
        while not all(write.done() for write in writes):
            ledger.check(*nodes)
            time.sleep(0.3)
    for write in writes:
        assert site.url in write.result() and "stored" in write.result()
    assert all(node.is_ready() for node in nodes)

    for node in nodes:
        node.proxy.mend()
    for node in nodes:
        wait_for(lambda: attempt(ledger.put, node, f"after-{node.address}"))
    ledger.check(*nodes)


def test_a_node_that_alone_is_cut_off_stops_showing_deleted_items(site):
    writer, isolated = start(*site.plan(1, replicas=2, proxied=True))
    ledger = Ledger(writer)
    ledger.check(isolated)
    isolated.proxy.cut()
    ledger.delete(writer, "first-0")
    deadline = time.monotonic() + 30
    while attempt(search, isolated) not in (None, ledger.nearest()):
        assert time.monotonic() < deadline, "it still shows the deleted item"
        time.sleep(0.2)
    isolated.proxy.mend()
    wait_for(lambda: attempt(search, isolated) == ledger.nearest())


@pytest.mark.parametrize("answer", ["lost", "late"])
def test_a_write_that_landed_unanswered_is_acknowledged_and_applied_once(site, answer):
    writer, other = start(site.node(proxied=True), site.node())
    ledger = Ledger(writer)
    trap = writer.proxy.trap(lands_first=True, answered=answer == "late")
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(writer.call, "Insert", items=[item("kept"), item("deleted")])
        assert trap.sprung.wait(DEADLINE_SECONDS)
        landed = ledger.sequence + 1
        other.call("List", min_sequence=landed)
        assert ledger.delete(other, "deleted").deleted == 1
        if answer == "lost":
            trap.released.set()
        assert write.result().sequence == landed
    trap.released.set()
    ledger.codes["kept"] = item("kept").code
    assert ledger.put(writer, "next").sequence == landed + 2
    ledger.check(writer, other)


def test_a_write_that_lands_after_it_failed_displaces_no_other(site):
    nodes = writer, _ = start(*site.plan(2, proxied=True))
    ledger = Ledger(writer)
    trap = writer.proxy.trap(lands_first=False)
    reason = refusal(UNAVAILABLE, writer.call, "Insert", items=[item("late")])
    assert "may not have been stored" in reason
    trap.released.set()
    assert trap.finished.wait(DEADLINE_SECONDS)
    ledger.codes["late"] = item("late").code
    wait_for(lambda: attempt(ledger.put, writer, "next"))
    ledger.check(*nodes)


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_store_without_conditional_writes_is_refused(site, header):
    node = site.node(proxied=True)
    node.proxy.ignored_header = header
    node.launch()
    assert node.process.wait(DEADLINE_SECONDS) != 0
    assert header in node.log.read_text()
    assert not site.s3.sizes(f"{site.prefix}/")


def test_a_log_with_a_gap_is_refused(site):
    (node,) = start(site.node(checkpoint_interval=600))
    ledger = Ledger(node)
    gap = f"log/{0:016}/{ledger.delete(node, 'first-0').sequence:020}"
    ledger.put(node, "later")
    node.wipe()
    site.s3.call("DELETE", f"{site.home()}/{gap}")
    node.launch()
    assert node.process.wait(DEADLINE_SECONDS) != 0
    assert gap in node.log.read_text()
    with pytest.raises(Failed, match="lost the log"):
        site.command("backup", site.folder / "short.tar", f"--store={site.url}")


def test_a_write_into_an_emptied_bucket_is_not_acknowledged(site):
    (node,) = start(site.node(checkpoint_interval=600, proxied=True))
    ledger = Ledger(node)
    trap = node.proxy.trap(lands_first=False)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(refusal, UNAVAILABLE, ledger.put, node, "lost")
        assert trap.sprung.wait(DEADLINE_SECONDS)
        for name in site.s3.sizes(f"{site.prefix}/"):
            site.s3.call("DELETE", f"{site.prefix}/{name}")
        trap.released.set()
        assert "no longer holds" in write.result()
    assert "was not stored" in refusal(UNAVAILABLE, ledger.put, node, "refused")
    ledger.check(node)


def test_a_large_write_gets_longer_than_a_small_one(site):
    nodes = start(*(site.node(checkpoint_interval=600, proxied=True) for _ in range(2)))
    ledger, items = Ledger(nodes[0]), [item(f"{n:01000}") for n in range(4000)]
    ledger.check(*nodes)
    traps = [node.proxy.trap(lands_first=False) for node in nodes]
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(nodes[0].call, "Insert", items=items)
        assert traps[0].sprung.wait(DEADLINE_SECONDS)
        assert "no answer in 8 seconds" in refusal(UNAVAILABLE, ledger.put, nodes[1], "small")
        traps[0].released.set()
        assert large.result().stored == len(items)
    traps[1].released.set()


def test_a_node_starts_although_the_bucket_resets_its_deletions(site):
    node = site.node(proxied=True)
    node.proxy.posts_to_reset = 3
    Ledger(*start(node)).check(node)
    assert node.proxy.posts_to_reset <= 0
