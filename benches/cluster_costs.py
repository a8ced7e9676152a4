"""What a cluster costs: fan-out, inserts through a slow bucket, and restoring a wiped node.

The nodes and MinIO all run on this machine. It needs `minio` on the PATH, NumPy, and the packages
of tests/cluster/requirements.txt. LOOKALIKE_BINARY names the binary [default: the release build].
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path += [
    str(Path(__file__).resolve().parents[1] / folder)
    for folder in ("benches/speed", "tests/cluster", "tests/deploy")
]
from nodes import Node, Site, start
from ours import Codes, insert_requests, messages, query
from processes import wait_for
from s3 import minio
from timing import Contender, race, timed

BITS = 256
SHARDS = 3
BATCH = 64
FEW = 100
NEVER_SECONDS = 86_400
# A store seals its last writes once it has been idle for five seconds.
SETTLING_SECONDS = 10

RANDOM = np.random.default_rng(0)


def codes(count: int) -> Codes:
    return RANDOM.integers(0, 256, (count, BITS // 8), dtype=np.uint8)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def table(*headings: str) -> None:
    print()
    row(*headings)
    row("---", *["---:"] * (len(headings) - 1))


def stream(node: Node, requests: Iterable[bytes]) -> tuple[int, int]:
    """The items stored, and the last sequence number."""
    call = node.channel.stream_stream(
        "/lookalike.v1.ImageSearch/Insert", response_deserializer=messages.InsertResponse.FromString
    )
    responses = list(call(iter(requests)))
    assert not any(response.errors for response in responses)
    return sum(response.stored for response in responses), responses[-1].sequence


def fill(node: Node, name: str, items: Codes) -> int:
    node.call("CreateCollection", name=name, bits=BITS)
    return stream(node, insert_requests(name, items))[1]


def ask(node: Node, method: str, requests: list[Any], number: int) -> Any:
    return node.methods[method](requests[number])


def fan_out(single: Node, node: Node, sizes: dict[str, int], queries: int) -> None:
    table("Search, k = 10: median (99th percentile), ms", "Single node", f"{SHARDS} shards")
    for name, size in sizes.items():
        lone = [query(name, code) for code in codes(queries)]
        batches = [
            messages.BatchSearchRequest(requests=[query(name, code) for code in codes(BATCH)])
            for _ in range(queries // 5)
        ]
        for work, method, requests in (
            ("lone query", "Search", lone),
            (f"batch of {BATCH}", "BatchSearch", batches),
        ):
            contenders = [
                Contender(server.address, partial(ask, server, method, requests))
                for server in (single, node)
            ]
            for contender in contenders:
                contender.run(0)
            times = race(work, contenders, len(requests)).times.values()
            row(f"{size:,} codes, {work}", *(f"{usual:.2f} ({tail:.2f})" for usual, tail in times))


def restore(site: Site, nodes: list[Node], sequence: int, items: int) -> None:
    def wiped() -> str:
        node = nodes[-1]
        node.wipe()
        node.log.unlink()
        began = time.perf_counter()
        node.launch()
        while '"message":"ready"' not in node.log.read_text():
            assert node.process.poll() is None, node.log.read_text()
            time.sleep(0.005)
        return f"{time.perf_counter() - began:.2f}"

    table(f"Restoring one of {SHARDS} shards of {items:,} codes", "Seconds until ready")
    row("From the log alone", wiped())
    for node in nodes:
        node.kill()
        node.options.remove(f"--checkpoint-interval={NEVER_SECONDS}")
        node.options.append("--checkpoint-interval=1")
    start(*nodes)
    wait_for(lambda: site.checkpointed(SHARDS) >= sequence)
    row("From a checkpoint", wiped())


def one_by_one(name: str, count: int) -> Iterator[bytes]:
    for number, code in enumerate(codes(count)):
        item = messages.Item(id=str(number), code=code.tobytes())
        yield messages.InsertRequest(collection=name, items=[item]).SerializeToString()


def inserts(label: str, node: Node, items: int) -> None:
    def rate(requests: list[bytes]) -> str:
        began = time.perf_counter()
        stored, _ = stream(node, requests)
        return f"{stored / (time.perf_counter() - began):,.0f}"

    for name in "lone", "small", "bulk":
        node.call("CreateCollection", name=name, bits=BITS)
    waits = [timed(partial(stream, node, [request])) for request in one_by_one("lone", 30)]
    row(
        label,
        f"{np.median(waits) * 1000:.1f}",
        rate(list(one_by_one("small", items // 100))),
        rate(list(insert_requests("bulk", codes(items)))),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=500)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, minio(folder := Path(scratch)) as s3:
        with Site(s3, folder) as site:
            planned = site.plan(SHARDS, checkpoint_interval=NEVER_SECONDS)
            single, *nodes = start(site.single(), *planned)
            sizes = {"few": FEW, "many": options.items}
            for name, size in sizes.items():
                items = codes(size)
                fill(single, name, items)
                sequence = fill(nodes[0], name, items)
            for node in nodes:
                node.call("List", collection="few", min_sequence=sequence)
            time.sleep(SETTLING_SECONDS)
            fan_out(single, nodes[0], sizes, options.queries)
            restore(site, nodes, sequence, options.items)

        table(
            "Inserts",
            "A lone item's acknowledgement, median ms",
            "Items/s, 1 a message",
            "Items/s, 10,000 a message",
        )
        with Site(s3, folder) as site:
            inserts("Single node", start(site.single())[0], options.items)
        for milliseconds in 0, 100:
            with Site(s3, folder) as site:
                slowed = milliseconds > 0
                nodes = start(*site.plan(SHARDS, checkpoint_interval=NEVER_SECONDS, proxied=slowed))
                for node in nodes if slowed else []:
                    node.proxy.latency = milliseconds / 1000
                inserts(f"{SHARDS} shards, bucket +{milliseconds} ms", nodes[0], options.items)


if __name__ == "__main__":
    main()
