"""Overloads a server on loopback for a fixed time, then kills it and checks what it acknowledged.

python benches/speed/soak.py [--minutes 10]

It fails unless the server sheds load, and unless its heap stays within the documented formula.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import random
import socket
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from ours import Server, messages, services
from PIL import Image
from timing import timed

# Pictures are offered at this many times the rate at which the server encodes them.
OVERLOAD = 4
IDS = 200_000
SERVING = b"\x08\x01"
MIB = 2**20
# The collection that costly requests go to has this many items, with two attributes each.
CATALOGUE = 200_000
# From docs/operations.md: the store, large requests, and scans. Decoding and open calls take
# little here, so those parts of the formula are left out.
HEAP_BOUND = 200e6 + (2 * 512 + 2 * 128) * MIB + 384 * MIB


def pictures() -> list[bytes]:
    """Good ones of several sizes, and then some that are cut short or are not pictures."""
    files: list[bytes] = []
    for size in [(500, 375)] * 12 + [(2000, 1500)] * 2:
        noise = np.random.default_rng(len(files)).integers(0, 256, (48, 64, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(out := io.BytesIO(), "JPEG", quality=85)
        files.append(out.getvalue())
    return [*files, files[0][:3000], b"<html>404</html>", b""]


def probe_health(address: str, seconds: float) -> list[float]:
    """Runs in a process of its own, as a kubelet does."""
    check = grpc.insecure_channel(address).unary_unary("/grpc.health.v1.Health/Check")
    times, end = [], time.monotonic() + seconds
    check(b"")
    while time.monotonic() < end:
        started = time.perf_counter()
        assert check(b"", timeout=5) == SERVING
        times.append(time.perf_counter() - started)
        time.sleep(0.1)
    return times


def probe_search(address: str, seconds: float) -> list[float]:
    """The times of small searches, also from a process of its own."""
    api = services.ImageSearchStub(grpc.insecure_channel(address))
    request = messages.SearchRequest(collection="codes", code=bytes(32))
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(timed(lambda: api.Search(request, timeout=30)))
        time.sleep(0.02)
    return times


def costly_requests(picture: bytes) -> list[tuple[str, str, bytes]]:
    """Each has a name, a method, and the message."""
    reranked = messages.SearchRequest(image=picture, k=1, rerank=True, rerank_candidates=10_000)

    def filtered(terms: list[str], joint: str) -> Any:
        return messages.SearchRequest(code=bytes(32), filter=joint.join(terms))

    presence = [filtered([f"a={n}"] + ["-a:*"] * 32_000, " OR ") for n in range(100)]
    nothing = filtered([f"-a>{n}" for n in range(9999)] + ["-b:*"], " AND ")
    broad = filtered([f"(a>{n} AND b>{n})" for n in range(5000)], " OR ")
    requests = [
        ("reranked batch", "BatchSearch", messages.BatchSearchRequest(requests=[reranked] * 1000)),
        ("batch of long filters", "BatchSearch", messages.BatchSearchRequest(requests=presence)),
        ("filter that matches nothing", "Search", nothing),
        ("filter of broad conditions", "Search", broad),
        ("match of many pictures", "Match", messages.MatchRequest(images=[picture] * 100, k=100)),
    ]
    empty_items = ("insert of empty items", "Insert", b"\x12\x00" * 8 * MIB)
    return [empty_items, *((name, to, sent.SerializeToString()) for name, to, sent in requests)]


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    """An HTTP/2 frame. A gRPC client cannot be made to send slowly."""
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def begin_call(address: str, method: str, length: int) -> socket.socket:
    """A connection on which a call has announced a message of this length."""
    host, port = address.rsplit(":", 1)
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": address,
        ":path": f"/lookalike.v1.ImageSearch/{method}",
        "content-type": "application/grpc",
    }
    block = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers.items()
    )
    connection = socket.create_connection((host, int(port)))
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
    connection.sendall(frame(1, 4, 1, block) + frame(0, 0, 1, b"\0" + length.to_bytes(4)))
    return connection


class Soak:
    def __init__(self, server: Server, seconds: float) -> None:
        self.server, self.files = server, pictures()
        encode = messages.EncodeRequest(images=self.files[:12] * 4)
        server.api.Encode(encode)
        self.capacity = len(encode.images) / timed(lambda: server.api.Encode(encode))
        server.create("codes", 256)
        server.collections.UpdateCollection(messages.UpdateCollectionRequest(thumbnails=True))
        server.insert(self.catalogue())
        self.costly = costly_requests(self.files[0])
        self.end = time.monotonic() + seconds
        self.outcomes: Counter[str] = Counter()
        self.codes: dict[str, bytes] = {}
        self.pictured: set[str] = set()

    @staticmethod
    def catalogue() -> Iterator[bytes]:
        for start in range(0, CATALOGUE, 10_000):
            items = [
                messages.Item(
                    id=f"c{n}", code=random.randbytes(32), attributes={"a": n, "b": -n % 997}
                )
                for n in range(start, start + 10_000)
            ]
            yield messages.InsertRequest(items=items).SerializeToString()

    def send_costly_requests(self) -> None:
        for tick in self.ticks(0.5):
            name, method, message = self.costly[tick % len(self.costly)]
            call = self.server.channel.unary_stream(f"/lookalike.v1.ImageSearch/{method}")
            responses = call(message, timeout=5)
            with contextlib.suppress(grpc.RpcError):
                list(responses)
            self.note(name)(responses)

    def send_slowly_or_not_at_all(self) -> None:
        """Three senders of 127 MiB at 20 kB/s, and a silent connection, anew every 40 seconds."""
        host, port = self.server.address.rsplit(":", 1)
        while time.monotonic() < self.end:
            with contextlib.ExitStack() as stack:
                silent = stack.enter_context(socket.create_connection((host, int(port)), 1))
                slow = [
                    stack.enter_context(begin_call(self.server.address, method, 127 * MIB))
                    for method in ["Search", "Search", "Insert"]
                ]
                for tick in itertools.islice(self.ticks(2), 80):
                    for connection in slow:
                        connection.sendall(frame(0, 0, 1, bytes(10_000)))
                    if tick == 40:
                        assert silent.recv(1) == b""
                        self.outcomes["silent connections closed"] += 1
            self.outcomes["slow senders"] += len(slow)

    def ticks(self, per_second: float) -> Iterator[int]:
        started, tick = time.monotonic(), 0
        while time.monotonic() < self.end:
            yield tick
            tick += 1
            time.sleep(max(0, started + tick / per_second - time.monotonic()))

    def note(self, work: str) -> Callable[[Any], None]:
        return lambda call: self.outcomes.update([f"{work}: {call.code().name}"])

    def search_pictures(self) -> None:
        for _ in self.ticks(OVERLOAD * self.capacity):
            request = messages.SearchRequest(image=random.choice(self.files))
            call = self.server.api.Search.future(request, timeout=random.choice([0.2, 30, 30]))
            call.add_done_callback(self.note("search by picture"))

    def search_codes(self) -> None:
        for _ in self.ticks(100):
            request = messages.SearchRequest(collection="codes", code=random.randbytes(32), k=100)
            self.server.api.Search.future(request).add_done_callback(self.note("search by code"))

    def write_codes(self) -> None:
        for _ in self.ticks(10):
            new = {str(random.randrange(IDS)): random.randbytes(32) for _ in range(1000)}
            items = [messages.Item(id=id, code=code) for id, code in new.items()]
            (answer,) = self.server.api.Insert(
                iter([messages.InsertRequest(collection="codes", items=items)])
            )
            assert answer.stored == len(new)
            self.codes |= new
            gone = [str(random.randrange(IDS)) for _ in range(200)]
            self.server.api.Delete(
                messages.DeleteRequest(collection="codes", ids=gone, request_id=str(uuid.uuid4()))
            )
            for id in gone:
                self.codes.pop(id, None)
            self.outcomes.update({"codes inserted": len(new), "ids deleted": len(gone)})

    def insert_pictures_and_vanish(self) -> None:
        for tick in self.ticks(0.5):
            with grpc.insecure_channel(
                self.server.address, [("grpc.use_local_subchannel_pool", 1)]
            ) as channel:
                ids = [f"{tick}-{number}" for number in range(300)]
                items = (messages.Item(id=id, image=random.choice(self.files)) for id in ids)
                answers = services.ImageSearchStub(channel).Insert(
                    messages.InsertRequest(items=[item]) for item in items
                )
                self.pictured |= {id for id, answer in zip(ids[:5], answers) if answer.stored}
            self.outcomes["streams dropped"] += 1


def stored(server: Server, collection: str) -> dict[str, bytes]:
    request = messages.ListRequest(collection=collection, page_size=10_000)
    items: dict[str, bytes] = {}
    while True:
        page = server.api.List(request)
        items |= {item.id: item.code for item in page.items}
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return items


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="how long the overload lasts")
    seconds = parser.parse_args().minutes * 60
    failures: list[Any] = []
    threading.excepthook = failures.append

    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(2) as pool,
    ):
        with Server(Path(folder), "dinov2-small") as server:
            idle = server.status("RssAnon")
            soak = Soak(server, seconds)
            searches = pool.apply_async(probe_search, (server.address, seconds))
            health = pool.apply_async(probe_health, (server.address, seconds))
            works = [
                soak.search_pictures,
                soak.search_codes,
                soak.write_codes,
                soak.insert_pictures_and_vanish,
                soak.send_costly_requests,
                soak.send_slowly_or_not_at_all,
            ]
            threads = [threading.Thread(target=work) for work in works]
            for thread in threads:
                thread.start()
            memory = [server.status("RssAnon") / 2**20 for _ in soak.ticks(1)]
            for thread in threads:
                thread.join()
            outcomes = sorted(soak.outcomes.items())
            probes = {"Health": health.get(), "Small searches": searches.get()}
            assert server.process.poll() is None and not server.complaints and not failures, (
                failures
            )
            server.process.kill()
        with Server(Path(folder)) as server:
            assert stored(server, "codes") == soak.codes
            assert soak.pictured and soak.pictured <= stored(server, "").keys()

    print(f"Capacity {soak.capacity:.0f} pictures a second; offered {OVERLOAD} times that.")
    print(*(f"{count:>10,} {what}" for what, count in outcomes), sep="\n")
    print(
        "Greatest heap in each tenth, MiB:",
        *(round(max(part)) for part in np.array_split(memory, 10)),
    )
    for name, times in probes.items():
        median, tail, worst = np.percentile(times, [50, 99, 100]) * 1000
        print(f"{name}: median {median:.1f} ms, p99 {tail:.1f} ms, worst {worst:.1f} ms.")
    print(
        f"After kill -9, all {len(soak.codes) + len(soak.pictured):,} acknowledged items were there."
    )
    bound = (idle + HEAP_BOUND) / MIB
    print(f"The formula allows {bound:.0f} MiB, of which the idle server takes {idle / MIB:.0f}.")
    assert max(memory) <= bound, "the heap passed the formula"
    assert soak.outcomes["search by picture: UNAVAILABLE"], "no load was shed"


if __name__ == "__main__":
    main()
