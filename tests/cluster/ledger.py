"""Writes that are remembered once acknowledged, to hold a cluster to."""

import hashlib
import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from nodes import messages
from processes import wait_for

QUERY = bytes(8)


def item(id, version=0):
    return messages.Item(id=id, code=hashlib.sha256(f"{id} {version}".encode()).digest()[:8])


def refusal(code, call, *arguments, **fields):
    """The message of a call that must fail with this status."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    assert caught.value.code() == code, caught.value.details()
    return caught.value.details()


class Ledger:
    """The collection `default`, as its acknowledged writes have left it."""

    def __init__(self, node, items=60):
        node.call("CreateCollection", name="default", bits=64)
        self.codes, self.sequence, self.writes = {}, 0, 0
        self.lock, self.running = threading.Lock(), []
        self.put(node, *(f"first-{number}" for number in range(items)))

    def put(self, node, *ids, **options):
        items = [item(id, self.writes) for id in ids]
        response = node.call("Insert", items=items, **options)
        assert response.stored == len(ids), response
        return self.note(response, {item.id: item.code for item in items})

    def delete(self, node, *ids):
        return self.note(node.call("Delete", ids=ids), dict.fromkeys(ids))

    def note(self, response, codes):
        with self.lock:
            self.codes = {id: code for id, code in (self.codes | codes).items() if code}
            self.sequence = max(self.sequence, response.sequence)
            self.writes += 1
        return response

    def nearest(self):
        distances = ((int.from_bytes(code).bit_count(), id) for id, code in self.codes.items())
        return sorted(distances)

    def check(self, *nodes):
        for node in nodes:
            listed = node.call("List", page_size=10_000, min_sequence=self.sequence)
            assert {item.id: item.code for item in listed.items} == self.codes
            assert search(node, min_sequence=self.sequence) == self.nearest()

    @contextmanager
    def traffic(self, nodes, writers=2):
        """Inserts, replaces and deletes meanwhile. A write that fails goes to another node."""
        stop = threading.Event()

        def write(writer):
            chance = random.Random(writer)
            while not stop.wait(0.02):
                ids = {f"live-{writer}-{chance.randrange(300)}" for _ in range(4)}
                change = chance.choice([self.put, self.put, self.delete])
                wait_for(lambda: attempt(change, chance.choice(nodes), *ids))

        with ThreadPoolExecutor(writers) as pool:
            self.running = running = [pool.submit(write, writer) for writer in range(writers)]
            try:
                yield
            finally:
                stop.set()
            for writer in running:
                writer.result()

    def await_writes(self, count):
        goal = self.writes + count
        wait_for(lambda: self.writes >= goal or any(writer.done() for writer in self.running))
        for writer in filter(Future.done, self.running):
            writer.result()


def attempt(call, *arguments, **fields):
    """None if the node is unavailable, or is of an old release and has met the new log."""
    try:
        return call(*arguments, **fields)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE and "newer release" not in error.details():
            raise


def search(node, **fields):
    hits = node.call("Search", code=QUERY, k=10_000, **fields).hits
    return [(hit.distance, hit.id) for hit in hits]
