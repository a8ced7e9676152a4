"""Every other call and command, and the store's footprint, on a small and a large collection."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from ours import BINARY, ID_LENGTH, Server, ids, insert_requests, messages
from searching import NAME, random_codes, short
from timing import Contender, Row, race, timed


def calls(server: Server, items: int) -> dict[str, Contender]:
    def some(count: int, batch: int) -> list[str]:
        return [row.tobytes().decode() for row in ids(batch * count, (batch + 1) * count)]

    api, thousands = server.api, [some(1000, batch) for batch in range(20)]
    update = [[messages.AttributeUpdate(id=id, attributes={"n": 1}) for id in b] for b in thousands]
    one = messages.InsertRequest(collection=NAME, items=[messages.Item(id="a", code=bytes(32))])
    runs = {
        "Get, 1 id": lambda n: api.Get(messages.GetRequest(collection=NAME, ids=thousands[n][:1])),
        "Get, 1,000 ids": lambda n: api.Get(messages.GetRequest(collection=NAME, ids=thousands[n])),
        "List, 1,000 items": lambda n: api.List(
            messages.ListRequest(collection=NAME, page_size=1000)
        ),
        "Insert, 1 item": lambda n: list(api.Insert(iter([one]))),
        "SetAttributes, 1,000 items": lambda n: api.SetAttributes(
            messages.SetAttributesRequest(collection=NAME, items=update[n])
        ),
        "Delete, 1,000 ids": lambda n: api.Delete(
            messages.DeleteRequest(collection=NAME, ids=thousands[n])
        ),
    }
    return {work: Contender(short(items), run) for work, run in runs.items()}


def measure(folder: Path, items: int) -> Iterator[Row]:
    def once(work: str, seconds: float) -> Row:
        row = Row(work)
        row.add(short(items), [seconds])
        return row

    def command(work: str, *arguments: str, data: str = "data") -> Row:
        line = [BINARY, *arguments, f"--data={data}"]
        return once(
            work, timed(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))
        )

    with Server(folder / "data") as server:
        heap = [0]
        server.create(NAME, 256)

        def watched() -> Iterator[bytes]:
            for request in insert_requests(NAME, random_codes(items, 256)):
                heap.append(server.status("RssAnon"))
                yield request

        server.insert(watched())
        for _ in range(100):
            time.sleep(0.1)
            heap.append(server.status("RssAnon"))
    # The reserve does not grow with the items.
    disk = sum(file.stat().st_size for file in server.data.iterdir() if file.suffix != ".reserve")
    with Server(folder / "data") as server:
        yield once("Start, until ready", server.start_seconds)
        print(
            f"{short(items)} items: {disk / items - 32 - ID_LENGTH:.1f} bytes an item on disk beyond "
            f"code and id; heap {max(heap) / 1e6:.0f} MB at most while filling, {heap[-1] / 1e6:.0f} MB "
            f"after, {server.status('RssAnon') / 1e6:.0f} MB after a restart"
        )
        for work, contender in calls(server, items).items():
            yield race(work, [contender], 20, agree=False)

    yield command("`search --code`, with no server", "search", "-c", NAME, "--code", "00" * 32)
    yield command("`verify`", "verify")
    yield command("`backup`", "backup", "backup.tar")
    yield command("`restore`", "restore", "backup.tar", data="restored")
    for ending in ("npy", "jsonl", "csv"):
        yield command(f"`export` to .{ending}", "export", "-c", NAME, f"items.{ending}")
        yield command(f"`import` from .{ending}", "import", f"items.{ending}", data=ending)
