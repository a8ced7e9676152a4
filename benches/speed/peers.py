"""Faiss, USearch and pgvector, each at the best of its settings."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np
import psycopg
import usearch.index
from ours import ID_LENGTH, Codes, ids
from timing import Contender, fastest, timed

THREADS = len(os.sched_getaffinity(0))

Inputs = Callable[[int], Codes]


def sorted_rows(distances: Any) -> list[list[int]]:
    return [sorted(map(int, row)) for row in np.atleast_2d(distances)]


class Faiss:
    def __init__(self, codes: Codes) -> None:
        self.codes = codes
        self.flat: Any = faiss.IndexBinaryFlat(codes.shape[1] * 8)
        self.flat.add(codes)

    def nearest(self, inputs: Inputs, k: int) -> Contender:
        def variant(threads: int, heap: bool) -> Contender:
            def run(number: int) -> Any:
                faiss.omp_set_num_threads(threads)
                self.flat.use_heap, self.flat.query_batch_size = heap, 64
                return self.flat.search(inputs(number), k)[0]

            return Contender("Faiss", run, sorted_rows)

        return fastest([variant(*s) for s in itertools.product({1, THREADS}, [True, False])])

    def sharded(self, inputs: Inputs, k: int) -> Contender:
        """IndexBinaryFlat gives a lone query one thread; IndexBinaryShards gives it all of them."""
        shards = faiss.IndexBinaryShards(self.flat.d, True)
        for part in np.array_split(self.codes, THREADS):
            shard = faiss.IndexBinaryFlat(self.flat.d)
            shard.add(part)
            shards.add_shard(shard)

        def run(number: int) -> Any:
            faiss.omp_set_num_threads(1)
            return shards.search(inputs(number), k)[0]

        return Contender("Faiss, sharded", run, sorted_rows)

    def within(self, inputs: Inputs, radius: int) -> Contender:
        return _within("Faiss", self.flat, inputs, radius)

    def time_range_search(self, queries: Codes, radius: int) -> float:
        """The best of two runs on all threads, in seconds."""
        faiss.omp_set_num_threads(THREADS)
        return min(timed(lambda: self.flat.range_search(queries, radius + 1)) for _ in range(2))

    def multi_hash(self, inputs: Inputs, radius: int) -> Contender:
        """With these tables and flips no match can be missed, by the pigeonhole principle."""

        def variant(flips: int) -> Contender:
            tables = radius // (flips + 1) + 1
            index = faiss.IndexBinaryMultiHash(self.flat.d, tables, self.flat.d // tables)
            index.nflip = flips
            index.add(self.codes)
            return _within("Faiss MultiHash", index, inputs, radius)

        return fastest([variant(flips) for flips in (1, 2)])


def _within(name: str, index: Any, inputs: Inputs, radius: int) -> Contender:
    def run(number: int) -> Any:
        faiss.omp_set_num_threads(1)
        # Faiss's radius is exclusive.
        return index.range_search(inputs(number), radius + 1)[1]

    return Contender(name, run, sorted_rows)


def usearch_nearest(codes: Codes, inputs: Inputs, k: int, most: int) -> Contender:
    def variant(threads: int) -> Contender:
        def run(number: int) -> Any:
            kind = usearch.index.MetricKind.Hamming
            return usearch.index.search(codes, inputs(number), k, kind, exact=True, threads=threads)

        return Contender("USearch", run, lambda found: sorted_rows(found.distances), most)

    return fastest([variant(threads) for threads in {1, THREADS}])


@contextmanager
def postgres() -> Iterator[Any]:
    """A private PostgreSQL with pgvector, durable as by default, with memory for the whole table."""
    initdb = shutil.which("initdb")
    if not initdb:
        raise SystemExit("PostgreSQL with pgvector is not on the PATH; install it, or micromamba")
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def run(*command: str) -> None:
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        settings = (
            f"-k {folder} -c listen_addresses= -c shared_buffers=4GB -c max_wal_size=16GB "
            f"-c wal_level=minimal -c max_wal_senders=0 -c max_parallel_workers_per_gather={THREADS}"
        )
        run(initdb, "-D", "data", "-U", "bench", "--auth=trust")
        run("pg_ctl", "-D", "data", "-o", settings, "-l", "log", "-w", "start")
        try:
            with psycopg.connect(
                host=folder, user="bench", dbname="postgres", autocommit=True
            ) as db:
                db.execute("CREATE EXTENSION vector")
                yield db
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def copy_rows(codes: Codes) -> list[bytes]:
    """The input of a binary COPY, with the same ids as Lookalike gets."""
    size = codes.shape[1]
    layout = [("fields", ">i2"), ("id_size", ">i4"), ("id", "u1", ID_LENGTH)]
    layout += [("code_size", ">i4"), ("bits", ">i4"), ("code", "u1", size)]
    chunks = [b"PGCOPY\n\xff\r\n\0" + bytes(8)]
    for start in range(0, len(codes), 10_000):
        part = codes[start : start + 10_000]
        rows = np.zeros(len(part), layout)
        rows["fields"], rows["id_size"], rows["id"] = 2, ID_LENGTH, ids(start, start + len(part))
        rows["code_size"], rows["bits"], rows["code"] = size + 4, size * 8, part
        chunks.append(rows.tobytes())
    return [*chunks, b"\xff\xff"]


def pgvector_copy(db: Any, bits: int, chunks: list[bytes]) -> None:
    db.execute(f'CREATE TABLE items (id text COLLATE "C" PRIMARY KEY, code bit({bits}))')
    with db.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
        for chunk in chunks:
            copy.write(chunk)


def pgvector_nearest(db: Any, inputs: Inputs, k: int) -> Contender:
    db.execute("VACUUM ANALYZE items")

    def run(number: int) -> Any:
        code = f"x'{inputs(number).tobytes().hex()}'"
        return db.execute(f"SELECT code <~> {code} AS d FROM items ORDER BY d LIMIT {k}").fetchall()

    return Contender("pgvector", run, lambda rows: [[int(row[0]) for row in rows]], most=5)
