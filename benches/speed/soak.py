"""Overloads a server on loopback for a fixed time, then kills it and checks what it acknowledged.

python benches/speed/soak.py [--minutes 10]
"""

import argparse
import io
import multiprocessing
import random
import tempfile
import threading
import time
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


class Soak:
    def __init__(self, server: Server, seconds: float) -> None:
        self.server, self.files = server, pictures()
        encode = messages.EncodeRequest(images=self.files[:12] * 4)
        server.api.Encode(encode)
        self.capacity = len(encode.images) / timed(lambda: server.api.Encode(encode))
        server.create("codes", 256)
        self.end = time.monotonic() + seconds
        self.outcomes: Counter[str] = Counter()
        self.codes: dict[str, bytes] = {}
        self.pictured: set[str] = set()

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
            self.server.api.Delete(messages.DeleteRequest(collection="codes", ids=gone))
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
    parser.add_argument("--minutes", type=float, default=10)
    seconds = parser.parse_args().minutes * 60
    failures: list[Any] = []
    threading.excepthook = failures.append

    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        with Server(Path(folder), "dinov2-small") as server:
            soak = Soak(server, seconds)
            health = pool.apply_async(probe_health, (server.address, seconds))
            works = [
                soak.search_pictures,
                soak.search_codes,
                soak.write_codes,
                soak.insert_pictures_and_vanish,
            ]
            threads = [threading.Thread(target=work) for work in works]
            for thread in threads:
                thread.start()
            memory = [server.status("RssAnon") / 2**20 for _ in soak.ticks(1)]
            for thread in threads:
                thread.join()
            outcomes = sorted(soak.outcomes.items())
            median, tail, worst = np.percentile(health.get(), [50, 99, 100]) * 1000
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
    print(f"Health: median {median:.1f} ms, p99 {tail:.1f} ms, worst {worst:.1f} ms.")
    print(
        f"After kill -9, all {len(soak.codes) + len(soak.pictured):,} acknowledged items were there."
    )


if __name__ == "__main__":
    main()
