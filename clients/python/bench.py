"""The client's CPU time beside that of the bare stubs: python bench.py ADDRESS

It makes and deletes a collection called `python-bench`.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator

import grpc
import lookalike
import numpy as np
from lookalike.v1 import lookalike_pb2 as pb
from lookalike.v1.lookalike_pb2_grpc import ImageSearchStub

NAME, COUNT, BATCH, ROUNDS = "python-bench", 1_000_000, 5000, 3
Work = Callable[[], object]

codes = np.random.default_rng(0).integers(256, size=(COUNT, 32), dtype=np.uint8)
ids = [f"{number:07}" for number in range(COUNT)]
stub = ImageSearchStub(grpc.insecure_channel(sys.argv[1]))
client = lookalike.Client(sys.argv[1], collection=NAME)
async_client = lookalike.AsyncClient(sys.argv[1], collection=NAME)


def bare_insert(count: int) -> object:
    def requests() -> Iterator[pb.InsertRequest]:
        for start in range(0, count, BATCH):
            rows = slice(start, min(count, start + BATCH))
            items = [pb.Item(id=id, code=row.tobytes()) for id, row in zip(ids[rows], codes[rows])]
            yield pb.InsertRequest(collection=NAME, items=items)

    return list(stub.Insert(requests()))


def bare_search(k: int) -> object:
    hits = stub.Search(pb.SearchRequest(collection=NAME, code=codes[0].tobytes(), k=k)).hits
    return [(hit.id, hit.distance) for hit in hits]


def bare_batch() -> object:
    queries = [pb.SearchRequest(collection=NAME, code=row.tobytes()) for row in codes[:1000]]
    pages = stub.BatchSearch(pb.BatchSearchRequest(requests=queries)).responses
    return [[(hit.id, hit.distance) for hit in page.hits] for page in pages]


def items(count: int) -> Iterator[lookalike.Item]:
    return map(lookalike.Item, ids[:count], codes)


CASES = [
    ("`insert`, 1 code", 100, lambda: bare_insert(1), lambda c: c.insert(items(1))),
    ("`insert`, 1M codes", 1, lambda: bare_insert(COUNT), lambda c: c.insert(items(COUNT))),
    ("`insert_codes`, 1M", 1, lambda: bare_insert(COUNT), lambda c: c.insert_codes(ids, codes)),
    ("`search`, k = 10", 200, lambda: bare_search(10), lambda c: c.search(codes[0])),
    ("`search`, k = 10,000", 10, lambda: bare_search(10_000), lambda c: c.search(codes[0], 10_000)),
    ("`search_many`, 1,000", 2, bare_batch, lambda c: c.search_many(codes[:1000])),
]


def cpu_ms(work: Work, repeats: int) -> float:
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats * 1e3


async def repeat(call: Callable, repeats: int) -> None:
    for _ in range(repeats):
        await call(async_client)


client.create_collection(NAME, bits=256)
with asyncio.Runner() as runner:
    print("| Call | Bare stubs | `Client` | `AsyncClient` |\n|---|---|---|---|")
    for label, repeats, bare, ours in CASES:
        rounds = [
            (
                cpu_ms(bare, repeats),
                cpu_ms(lambda: ours(client), repeats),
                cpu_ms(lambda: runner.run(repeat(ours, repeats)), 1) / repeats,
            )
            for _ in range(ROUNDS)
        ]
        print(f"| {label} |", *(f"{ms:,.2f} ms |" for ms in np.median(rounds, axis=0)), flush=True)
    runner.run(async_client.close())
client.delete_collection(NAME)
