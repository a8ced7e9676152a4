"""Work that takes several requests names its collection, since an alias could move between them."""

from collections.abc import AsyncIterator
from typing import TypeVar

from . import _wire
from ._connection import Connection
from ._types import Collection
from .v1 import lookalike_pb2 as pb

T = TypeVar("T")


async def describe(connection: Connection, name: str) -> Collection:
    request = pb.GetCollectionRequest(name=name)
    return _wire.collection(await connection.call("GetCollection", request))


async def resolve(connection: Connection, name: str) -> str:
    return (await describe(connection, name)).name


async def pinned(
    connection: Connection, name: str, batches: AsyncIterator[T]
) -> AsyncIterator[tuple[str, T]]:
    """Each batch with the name to send it to. A lone batch costs no further call."""
    first = [batch for _ in range(2) if (batch := await anext(batches, None)) is not None]
    if len(first) > 1:
        name = await resolve(connection, name)
    while first:
        yield name, first.pop(0)
    async for batch in batches:
        yield name, batch
