"""Lookalike's release build, as a server on loopback with a stock gRPC client."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("LOOKALIKE_BINARY", str(ROOT / "target/release/lookalike"))
ITEMS_A_REQUEST = 10_000
ID_LENGTH = 12

sys.path.append(str(ROOT / "proto"))
messages, services = grpc.protos_and_services("lookalike/v1/lookalike.proto")

Codes = NDArray[np.uint8]


def ids(start: int, stop: int) -> Codes:
    """Distinct ids of hexadecimal digits, in no order, a row of bytes each."""
    mixed = np.arange(start, stop, dtype=np.uint64) * np.uint64(0x9E3779B97F4B)
    digits = mixed[:, None] >> np.arange(4 * ID_LENGTH - 4, -1, -4, dtype=np.uint64) & np.uint64(15)
    return np.frombuffer(b"0123456789abcdef", np.uint8)[digits.astype(np.uint8)]


def insert_requests(
    collection: str, codes: Codes, numbers: NDArray[np.float64] | None = None, first: int = 0
) -> Iterator[bytes]:
    """Serialised InsertRequests. Their items have one layout, so NumPy fills in a template."""
    item = messages.Item(id="I" * ID_LENGTH, code=b"C" * codes.shape[1])
    if numbers is not None:
        item.attributes["n"] = np.frombuffer(b"N" * 8, np.float64)[0]
    template = messages.InsertRequest(items=[item]).SerializeToString()
    head = messages.InsertRequest(collection=collection).SerializeToString()
    for start in range(0, len(codes), ITEMS_A_REQUEST):
        stop = min(start + ITEMS_A_REQUEST, len(codes))
        fields = {b"I": ids(first + start, first + stop), b"C": codes[start:stop]}
        if numbers is not None:
            fields[b"N"] = numbers[start:stop].view(np.uint8).reshape(-1, 8)
        rows = np.tile(np.frombuffer(template, np.uint8), (stop - start, 1))
        for letter, values in fields.items():
            at = template.index(letter * values.shape[1])
            rows[:, at : at + values.shape[1]] = values
        yield head + rows.tobytes()


class Server:
    def __init__(self, data: Path, *models: str) -> None:
        self.data = data
        options = [f"--model={model}" for model in models or ["none"]]
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [BINARY, "serve", f"--data={data}", "--listen=127.0.0.1:0", "--http=off", *options],
            stderr=subprocess.PIPE,
        )
        assert self.process.stderr
        log = map(json.loads, self.process.stderr)
        self.address = next(line["address"] for line in log if line["message"] == "ready")
        self.start_seconds = time.perf_counter() - started
        self.complaints: list[bytes] = []
        threading.Thread(target=self.watch, args=(self.process.stderr,), daemon=True).start()
        self.channel = grpc.insecure_channel(self.address)
        self.api = services.ImageSearchStub(self.channel)
        self.collections = services.CollectionsStub(self.channel)

    def watch(self, log: Iterable[bytes]) -> None:
        for line in log:
            if b'"level":"INFO"' not in line:
                self.complaints.append(line)
                sys.stderr.buffer.write(line)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()
        self.process.terminate()
        self.process.wait()

    def create(self, name: str, bits: int) -> None:
        self.collections.CreateCollection(messages.CreateCollectionRequest(name=name, bits=bits))

    def drop(self, name: str) -> None:
        self.collections.DeleteCollection(messages.DeleteCollectionRequest(name=name))

    def insert(self, requests: Iterable[bytes]) -> int:
        """Streams serialised requests in, and returns once all are durable."""
        # A connection of its own, as another program's would be.
        channel = grpc.insecure_channel(self.address, [("grpc.use_local_subchannel_pool", 1)])
        call = channel.stream_stream(
            "/lookalike.v1.ImageSearch/Insert",
            response_deserializer=messages.InsertResponse.FromString,
        )
        stored = 0
        for response in call(iter(requests)):
            assert not response.errors, response.errors[0]
            stored += response.stored
        return stored

    def fill(self, name: str, bits: int, codes: Codes, numbers: Any = None) -> None:
        self.create(name, bits)
        assert self.insert(insert_requests(name, codes, numbers)) == len(codes)

    def status(self, field: str) -> int:
        """A field of /proc/PID/status, in bytes."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def query(collection: str, code: Codes, **options: Any) -> Any:
    return messages.SearchRequest(collection=collection, code=code.tobytes(), **options)


def distances(response: Any) -> list[int]:
    return [hit.distance for hit in response.hits]
