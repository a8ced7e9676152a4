"""Several nodes that write to one log."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from ledger import Ledger, attempt, item, refusal, search
from nodes import DEADLINE_SECONDS, messages, start
from processes import wait_for


@contextmanager
def flood(ledger, node):
    """A stream that does not wait for its answers, so that the node always has a batch to commit."""
    stop, flowing, sent = threading.Event(), threading.Event(), []

    def requests():
        while not stop.wait(0.02):
            sent.append(item(f"flood-{len(sent) % 2000}", len(sent)))
            yield messages.InsertRequest(items=sent[-1:])

    def stream():
        for place, response in enumerate(node.methods["Insert"](requests(), timeout=300)):
            ledger.note(response, {sent[place].id: sent[place].code})
            flowing.set()

    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(stream)
        try:
            assert flowing.wait(DEADLINE_SECONDS)
            yield
        finally:
            stop.set()
        streaming.result()


def test_racing_writers_agree_on_one_order(site):
    nodes = start(*site.plan(1, replicas=2), site.node())
    ledger = Ledger(nodes[0])
    ledger.check(*nodes)

    def write(node):
        versions = [item("contested", f"{node.address} {turn}") for turn in range(20)]
        return [(node.call("Insert", items=[one]).sequence, one.code) for one in versions]

    with ThreadPoolExecutor(3) as pool:
        writes = sorted(sum(pool.map(write, nodes), []))
    assert [sequence - ledger.sequence for sequence, _ in writes] == list(range(1, 61))
    ledger.sequence, ledger.codes["contested"] = writes[-1]
    ledger.check(*nodes)


def test_a_busy_writer_starves_neither_another_writer_nor_a_starting_node(site):
    busy, quiet = nodes = site.plan(1, replicas=2, proxied=True)
    for node in nodes:
        node.proxy.latency = 0.1
    start(*nodes)
    ledger = Ledger(busy)
    with flood(ledger, busy):
        for number in range(4):
            ledger.put(quiet, f"quiet-{number}", timeout=20)
            ledger.await_writes(20)
        refusal(grpc.StatusCode.NOT_FOUND, quiet.call, "DeleteAlias", alias="none", timeout=20)
        quiet.wipe()
        began = time.monotonic()
        start(quiet)
        assert time.monotonic() - began < 30
    ledger.check(*nodes)


def test_writers_paused_until_the_log_is_reclaimed_lose_and_revive_nothing(site):
    steady, unsent, unanswered, idle = nodes = start(
        *site.plan(1, replicas=4, proxied=True, erase_within=12)
    )
    ledger = Ledger(steady)
    traps = unsent.proxy.trap(lands_first=False), unanswered.proxy.trap(True, answered=False)
    with ThreadPoolExecutor(2) as pool:
        writes = []
        for node, trap, id in zip(nodes[1:], traps, ["unsent", "unanswered"]):
            writes.append(pool.submit(attempt, node.call, "Insert", 300, items=[item(id)]))
            assert trap.sprung.wait(DEADLINE_SECONDS)
            node.pause()
        idle.pause()
        try:
            assert ledger.delete(steady, "unanswered", "first-0").deleted == 2
            wait_for(lambda: site.is_reclaimed(ledger.sequence))
            for trap in traps:
                trap.released.set()
                assert trap.finished.wait(DEADLINE_SECONDS)
        finally:
            for node in nodes:
                node.resume()
        stored = writes[0].result()

    if stored:
        assert stored.sequence > ledger.sequence
        ledger.note(stored, {"unsent": item("unsent").code})
    for node in nodes:
        wait_for(lambda: attempt(ledger.put, node, f"after-{node.address}"))
    for node in nodes:
        wait_for(lambda: attempt(search, node))
    steady.wipe()
    start(steady)
    ledger.check(*nodes)


def test_a_write_whose_caller_gave_up_does_not_undo_a_later_deletion(site):
    steady, stalled = nodes = start(*site.plan(1, replicas=2, proxied=True))
    ledger = Ledger(steady)
    trap = stalled.proxy.trap(lands_first=False)
    refusal(grpc.StatusCode.DEADLINE_EXCEEDED, ledger.put, stalled, "resent", timeout=2)
    assert trap.sprung.wait(DEADLINE_SECONDS)
    stalled.pause()
    ledger.put(steady, "resent")
    ledger.delete(steady, "resent")
    trap.released.set()
    stalled.resume()
    wait_for(lambda: attempt(ledger.put, stalled, "next"))
    ledger.check(*nodes)


def test_a_writer_that_takes_a_freed_name_does_not_acknowledge(site):
    steady, paused = nodes = start(*(site.node(proxied=True) for _ in range(2)))
    ledger = Ledger(steady)
    ledger.check(paused)
    trap = paused.proxy.trap(lands_first=False)
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(refusal, grpc.StatusCode.UNAVAILABLE, ledger.put, paused, "late")
        assert trap.sprung.wait(DEADLINE_SECONDS)
        ledger.put(steady, "first")
        steady.call("Compact")
        assert site.is_reclaimed(ledger.sequence)
        trap.released.set()
        assert "may not have been stored" in write.result()
    assert trap.answer.startswith(b"HTTP/1.1 200")
    wait_for(lambda: attempt(ledger.put, paused, "next"))
    ledger.check(*nodes)


def test_a_delete_that_is_sent_again_spares_what_was_written_in_between(site):
    first, second, down = nodes = start(*site.plan(3))
    ledger = Ledger(first)
    down.kill()
    request = {"ids": list(ledger.codes), "request_id": "once"}
    answer = ledger.note(first.call("Delete", **request), dict.fromkeys(ledger.codes))
    assert answer.missing_shards == [2] and 0 < answer.deleted < len(request["ids"])

    ledger.put(second, *request["ids"][:30])
    assert second.call("Delete", **request) == answer
    start(down)
    for node in nodes:
        again = node.call("Delete", **request)
        assert (again.sequence, again.deleted) == (answer.sequence, len(request["ids"]))
    ledger.check(*nodes)

    # A checkpoint remembers the request too.
    first.call("Compact")
    for node in nodes:
        node.wipe()
    start(*nodes)
    assert first.call("Delete", **request).sequence == answer.sequence
    ledger.check(*nodes)
