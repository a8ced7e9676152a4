"""The store as it grows: how long a write waits, and what thumbnails cost a start and a search."""

import time
from collections.abc import Iterator
from pathlib import Path

from ours import Server, ids, insert_requests, messages
from searching import NAME, QUERIES, SETTLE, lone, random_codes, rng, short
from timing import Row, race, timed

SIDE = 16
PICTURES_A_REQUEST = 2000


def steady_inserts(folder: Path, items: int) -> Row:
    """One request at a time, so that each one's time is its own wait."""
    with Server(folder / "steady") as server:
        server.create(NAME, 256)
        call = server.channel.stream_stream("/lookalike.v1.ImageSearch/Insert")
        requests = insert_requests(NAME, random_codes(items, 256))
        waits = [timed(lambda: list(call(iter([request])))) for request in requests]
    print(f"The longest of {len(waits):,} writes took {max(waits):.3f} s.")
    row = Row(f"Insert 10,000 items, up to {short(items)}")
    row.add("Lookalike", waits)
    return row


def pictures(items: int) -> Iterator[bytes]:
    """Tiny pictures of noise, so that a million are soon hashed. No search or start reads them."""
    header = b"P5 %d %d 255 " % (SIDE, SIDE)
    for start in range(0, items, PICTURES_A_REQUEST):
        names = ids(start, min(start + PICTURES_A_REQUEST, items))
        batch = [
            messages.Item(id=name.tobytes().decode(), image=header + rng.bytes(SIDE * SIDE))
            for name in names
        ]
        yield messages.InsertRequest(collection=NAME, items=batch).SerializeToString()


def copied_codes(server: Server) -> Iterator[bytes]:
    request = messages.ListRequest(collection=NAME, page_size=10_000)
    while True:
        page = server.api.List(request)
        yield messages.InsertRequest(collection=NAME, items=page.items).SerializeToString()
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return


def thumbnails(folder: Path, items: int) -> Iterator[Row]:
    """The same codes in two stores, of which one has the pictures' thumbnails."""
    stores = {"Lookalike": folder / "pictures", "Lookalike, codes only": folder / "codes"}
    with Server(folder / "pictures", "pdq") as first, Server(folder / "codes") as second:
        create = messages.CreateCollectionRequest(name=NAME, model="pdq", thumbnails=True)
        first.collections.CreateCollection(create)
        second.create(NAME, 256)
        assert first.insert(pictures(items)) == second.insert(copied_codes(first)) == items
        time.sleep(SETTLE)
    blobs = sum(file.stat().st_size for file in stores["Lookalike"].glob("*.blobs"))
    print(f"{blobs / items:.0f} bytes of blobs an item")

    row = Row(f"Start, {short(items)} items with thumbnails")
    for name, data in stores.items():
        starts = []
        for _ in range(5):
            with Server(data) as server:
                starts.append(server.start_seconds)
        row.add(name, starts)
    yield row
    queries = random_codes(QUERIES * 5, 256)
    with Server(folder / "pictures") as first, Server(folder / "codes") as second:
        contenders = [lone(server, queries, name) for server, name in zip([first, second], stores)]
        yield race(f"Lone query, {short(items)} items with thumbnails", contenders, len(queries))


def measure(folder: Path, items: int) -> Iterator[Row]:
    yield steady_inserts(folder, items * 3 // 2)
    yield from thumbnails(folder, items // 10)
