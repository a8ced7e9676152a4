"""The calls that take many pictures or ids, and are cut into as many requests as they need."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import grpc

from . import _wire
from ._aliases import pinned, resolve
from ._batches import batches, chunks, each, floor
from ._connection import Connection
from ._insert import warn_of_failures
from ._types import Attributes, Encoded, Error, Failure, Matches, Picture, Report, StoredItem
from .v1 import lookalike_pb2 as pb

T = TypeVar("T")

IDS_A_REQUEST = 10_000
_THUMBNAILS_A_REQUEST = 200
_PICTURES_A_REQUEST = 32
_RENAMINGS_A_REQUEST = 1000
_MAX_ID_BYTES = 1024


async def encode(
    connection: Connection, collection: str, pictures: Iterable[Picture]
) -> list[Encoded | Error]:
    async def ask(name: str, images: Sequence[bytes]) -> list[Encoded | Error]:
        response = await connection.call("Encode", pb.EncodeRequest(collection=name, images=images))
        return [_wire.encoded(result, response.fingerprint) for result in response.results]

    return await _for_each(connection, collection, pictures, ask)


async def match(
    connection: Connection, collection: str, pictures: Iterable[Picture], k: int, filter: str
) -> list[Matches | Error]:
    if k < 1:
        raise ValueError("k is at least 1")

    async def ask(name: str, images: Sequence[bytes]) -> list[Matches | Error]:
        request = pb.MatchRequest(collection=name, images=images, k=k, filter=filter)
        return [_wire.matches(found) for found in (await connection.call("Match", request)).results]

    return await _for_each(connection, collection, pictures, ask)


async def _for_each(
    connection: Connection,
    collection: str,
    pictures: Iterable[Picture],
    ask: Callable[[str, Sequence[bytes]], Awaitable[list[T | Error]]],
) -> list[T | Error]:
    """A result for each picture, in order. `ask` gets a batch of those that could be read."""
    results: dict[int, T | Error] = {}

    async def images() -> AsyncIterator[tuple[tuple[int, bytes], int]]:
        for place, picture in enumerate(pictures):
            try:
                image = await connection.load(picture)
            except Error as error:
                results[place] = error
            else:
                yield (place, image), max(len(image), floor(_PICTURES_A_REQUEST))

    async for name, (batch, _) in pinned(connection, collection, batches(images())):
        places, files = zip(*batch, strict=True)
        results.update(zip(places, await ask(name, files), strict=True))
    return [results[place] for place in range(len(results))]


async def get(
    connection: Connection, collection: str, ids: Iterable[str], thumbnails: bool = False
) -> dict[str, StoredItem]:
    found: dict[str, StoredItem] = {}
    size = _THUMBNAILS_A_REQUEST if thumbnails else IDS_A_REQUEST
    possible = [id for id in ids if 0 < len(id.encode()) <= _MAX_ID_BYTES]
    start = 0
    while chunk := possible[start : start + size]:
        if start == 0 and len(chunk) < len(possible):
            collection = await resolve(connection, collection)
        request = pb.GetRequest(collection=collection, ids=chunk, thumbnails=thumbnails)
        try:
            response = await connection.call("Get", request)
        except Error as error:
            # This is how the server says that the items do not fit in a reply.
            if error.code != grpc.StatusCode.INVALID_ARGUMENT or len(chunk) == 1:
                raise
            size = len(chunk) // 2
        else:
            found.update((item.id, _wire.item(item)) for item in response.items)
            start += len(chunk)
    return found


async def set_attributes(
    connection: Connection, collection: str, attributes: Mapping[str, Attributes]
) -> Report:
    report = Report()

    async def updates() -> AsyncIterator[tuple[pb.AttributeUpdate, int]]:
        for id, values in attributes.items():
            try:
                _wire.check_id(id)
                update = pb.AttributeUpdate(id=id, attributes=_wire.struct(values))
            except Error as error:
                report.failures.append(Failure(id, error))
            else:
                yield update, max(update.ByteSize(), floor(IDS_A_REQUEST))

    async for name, (batch, _) in pinned(connection, collection, batches(updates())):
        request = pb.SetAttributesRequest(collection=name, items=batch)
        response = await connection.call("SetAttributes", request)
        report.stored += response.updated
        report.failures += _wire.failures(response.errors, batch)
    return warn_of_failures(report)


async def rename(connection: Connection, collection: str, new_ids: Mapping[str, str]) -> Report:
    # Across requests, a chain such as a to b and b to c would depend on where they are cut.
    if len({*new_ids, *new_ids.values()}) != 2 * len(new_ids):
        raise ValueError("no id may appear twice among the old and the new ones")
    for id in (*new_ids, *new_ids.values()):
        _wire.check_id(id)
    report = Report()
    renamings = (pb.Renaming(id=id, new_id=new_id) for id, new_id in new_ids.items())
    parts = each(chunks(renamings, _RENAMINGS_A_REQUEST))
    async for name, batch in pinned(connection, collection, parts):
        response = await connection.call("Rename", pb.RenameRequest(collection=name, items=batch))
        report.stored += response.renamed
        report.failures += _wire.failures(response.errors, batch)
    return warn_of_failures(report)
