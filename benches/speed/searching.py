"""The search and insert suites."""

import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import peers
from ours import Codes, Server, distances, insert_requests, messages, query
from timing import Contender, Row, race, timed

QUERIES = 200
BATCH = 64
# Sealing, compaction and grouping get this long after the last insert.
SETTLE = 20
NAME = "bench"

rng = np.random.default_rng(0)


def random_codes(count: int, bits: int) -> Codes:
    return unpadded(rng.integers(0, 256, (count, (bits + 7) // 8), dtype=np.uint8), bits)


def unpadded(codes: Codes, bits: int) -> Codes:
    """Clears the bits past the width."""
    codes[:, -1] &= 0xFF << (-bits % 8) & 0xFF
    return codes


def around(centres: Codes, count: int, flipped: float) -> Codes:
    codes = centres[rng.integers(0, len(centres), count)]
    for start in range(0, count if flipped else 0, 100_000):
        part = codes[start : start + 100_000]
        draws = rng.integers(0, 256, (len(part), codes.shape[1] * 8), dtype=np.uint8)
        part ^= np.packbits(draws < round(flipped * 256), axis=1)
    return codes


def short(count: int) -> str:
    return f"{count // 10**6}M" if count % 10**6 == 0 else f"{count / 1000:g}k"


def lone(server: Server, queries: Codes, name: str = "Lookalike", **options: Any) -> Contender:
    requests = [query(NAME, code, **options) for code in queries]
    return Contender(name, lambda n: server.api.Search(requests[n]), lambda hits: [distances(hits)])


def one_by_one(queries: Codes) -> peers.Inputs:
    return lambda number: queries[number : number + 1]


def against_faiss(
    server: Server, work: str, bits: int, codes: Codes, queries: Codes, settle: int = SETTLE
) -> Row:
    server.fill(NAME, bits, codes)
    settled = time.monotonic() + settle
    flat = peers.Faiss(codes).nearest(one_by_one(queries), 10)
    flat.most = max(10, 2 * 10**8 // codes.size)
    time.sleep(max(0, settled - time.monotonic()))
    row = race(work, [lone(server, queries), flat], len(queries))
    server.drop(NAME)
    return row


def random(server: Server, items: int) -> Iterator[Row]:
    """Random codes: inserts, lone queries, batches, many clients, a large k and a radius."""
    for bits in (64, 256):
        codes, queries = random_codes(items, bits), random_codes(BATCH * 50, bits)
        label, single = f"{short(items)} x {bits} bits", one_by_one(queries)
        requests, rows = list(insert_requests(NAME, codes)), peers.copy_rows(codes)
        with peers.postgres() as db:
            server.create(NAME, bits)
            row = Row(f"Insert {label}, durably")
            row.add("Lookalike", [timed(lambda: server.insert(requests))])
            row.add("pgvector", [timed(lambda: peers.pgvector_copy(db, bits, rows))])
            yield row
            in_database = race(
                "pgvector", [lone(server, queries), peers.pgvector_nearest(db, single, 10)], 5
            )

        flat = peers.Faiss(codes)
        contenders = [lone(server, queries), flat.nearest(single, 10), flat.sharded(single, 10)]
        row = race(
            f"Lone query, {label}",
            [*contenders, peers.usearch_nearest(codes, single, 10, most=5)],
            QUERIES,
        )
        row.times["pgvector"] = in_database.times["pgvector"]
        yield row
        yield from batches(server, label, flat, queries)
        large = [lone(server, queries, k=1000), flat.nearest(single, 1000)]
        yield race(f"k = 1,000, {label}", large, QUERIES // 2)
        if bits == 256:
            # Each query is a stored code with 8% of its bits flipped, so that it has a match.
            copies = around(codes, QUERIES, 0.08)
            contenders = [lone(server, copies, max_distance=31, k=1000)]
            contenders += [
                flat.within(one_by_one(copies), 31),
                flat.multi_hash(one_by_one(copies), 31),
            ]
            yield race(f"Radius 31, {label}", contenders, QUERIES)
        yield while_inserting(server, label, queries, codes)
        server.drop(NAME)


def batches(server: Server, label: str, flat: peers.Faiss, queries: Codes) -> Iterator[Row]:
    groups = queries.reshape(-1, BATCH, queries.shape[1])
    requests = [[query(NAME, code) for code in group] for group in groups]
    whole = [messages.BatchSearchRequest(requests=group) for group in requests]
    ours = Contender(
        "Lookalike",
        lambda n: server.api.BatchSearch(whole[n]),
        lambda batch: list(map(distances, batch.responses)),
    )
    theirs = flat.nearest(lambda n: groups[n], 10)
    theirs.most = 10
    row = race(f"Batch of {BATCH}, {label}", [ours, theirs], len(groups))
    yield row

    def crowd() -> None:
        def client(place: int) -> None:
            for group in requests:
                server.api.Search(group[place])

        clients = [threading.Thread(target=client, args=(place,)) for place in range(BATCH)]
        for thread in clients:
            thread.start()
        for thread in clients:
            thread.join()

    shared = Row(f"{BATCH} clients, a query each, {label}")
    shared.add("Lookalike", [timed(crowd) / len(requests) for _ in range(3)])
    shared.times["Faiss"] = row.times["Faiss"]
    yield shared


def while_inserting(server: Server, label: str, queries: Codes, codes: Codes) -> Row:
    """The inserts replace a third of the items, so that the size stays put and compaction runs."""
    search = lone(server, queries).run
    requests = list(insert_requests(NAME, codes[: len(codes) // 3]))
    row = Row(f"Lone query during inserts, {label}")
    idle = [timed(lambda: search(n)) for n in range(1000)]
    writer = threading.Thread(target=server.insert, args=(requests * 2,))
    writer.start()
    numbers = itertools.takewhile(lambda _: writer.is_alive(), itertools.cycle(range(len(queries))))
    row.add("Lookalike", [timed(lambda: search(n)) for n in numbers])
    row.add("Lookalike, idle", idle)
    return row


def clustered(server: Server, items: int) -> Iterator[Row]:
    """Codes around 4,000 centres, with 8% of their bits flipped, in random order."""
    centres = random_codes(4000, 256)
    codes, queries = around(centres, items, 0.08), around(centres, QUERIES, 0.08)
    yield against_faiss(
        server, f"Lone query, clustered, {short(items)} x 256 bits", 256, codes, queries
    )


def shapes(server: Server, items: int) -> Iterator[Row]:
    """Massive ties, wide codes, and collections smaller and larger."""
    for bits in (12, 48):
        ten = random_codes(10, bits)
        work = f"Lone query, {short(items // 10)} x {bits} bits on ten codes"
        queries = unpadded(around(ten, QUERIES, 0.02), bits)
        yield against_faiss(server, work, bits, around(ten, items // 10, 0), queries, 7)
    for count, bits in [
        (items // 100, 256),
        (items // 10, 256),
        (items // 10, 1024),
        (items * 10, 64),
    ]:
        codes, queries = random_codes(count, bits), random_codes(QUERIES, bits)
        yield against_faiss(
            server, f"Lone query, {short(count)} x {bits} bits", bits, codes, queries, 7
        )
    server.create(NAME, 64)
    yield race("The round trip: an empty collection", [lone(server, random_codes(1000, 64))], 1000)
    server.drop(NAME)


def filters(server: Server, items: int) -> Iterator[Row]:
    """A range of a numeric attribute, and another range for each query."""
    for bits in (64, 256):
        codes, queries = random_codes(items, bits), random_codes(QUERIES, bits)
        numbers = rng.integers(0, 10_000, items).astype(np.float64)
        server.fill(NAME, bits, codes, numbers)
        time.sleep(SETTLE // 2)
        for kept in (1, 100, 5000):
            lows = rng.integers(0, 10_001 - kept, QUERIES)
            requests = [
                query(NAME, code, filter=f"n >= {low} AND n < {low + kept}")
                for code, low in zip(queries, lows)
            ]
            passing = codes[(numbers >= lows[0]) & (numbers < lows[0] + kept)]
            expected = peers.Faiss(passing).flat.search(queries[:1], 10)[0][0]
            assert distances(server.api.Search(requests[0])) == list(expected)
            contenders = [
                Contender("Lookalike", lambda n: server.api.Search(requests[n])),
                lone(server, queries, "Lookalike, no filter"),
            ]
            yield race(
                f"Filter keeping {kept / 100:g}%, {short(items)} x {bits} bits",
                contenders,
                QUERIES,
                agree=False,
            )
        server.drop(NAME)


def duplicates(server: Server, items: int) -> Iterator[Row]:
    """The self-join. Faiss searches for a sample of the codes, and its time is scaled up to all."""
    count, sample, radius = items // 10, 2000, 40
    codes = random_codes(count, 256)
    codes[count // 2 :: 100] = around(codes[: count // 2], len(codes[count // 2 :: 100]), 0.04)
    crowded = codes.copy()
    crowded[::10] = crowded[0]
    for label, pool in [("", codes), (f", {short(count // 10)} of them equal", crowded)]:
        server.fill(NAME, 256, pool)
        time.sleep(7)
        request = messages.FindDuplicatesRequest(collection=NAME, max_distance=radius)
        heap, members, started = [server.status("RssAnon")], 0, time.perf_counter()
        for response in server.api.FindDuplicates(request):
            members += sum(len(group.ids) - 1 for group in response.groups)
            heap.append(server.status("RssAnon"))
        row = Row(f"Self-join, radius {radius}, {short(count)} x 256 bits{label}")
        row.add("Lookalike", [time.perf_counter() - started])
        print(f"{members:,} duplicates; heap {heap[0] / 1e6:.0f} MB, then {max(heap) / 1e6:.0f} MB")
        if pool is codes:
            assert members == len(codes[count // 2 :: 100])
            seconds = peers.Faiss(pool).time_range_search(pool[:sample], radius)
            row.add("Faiss, scaled up", [seconds * count / sample])
        yield row
        server.drop(NAME)
