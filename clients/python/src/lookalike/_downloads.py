"""The calls whose answers are streams."""

import os
import tempfile
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from . import _wire
from ._connection import Connection
from ._types import Group
from .v1 import lookalike_pb2 as pb


async def duplicates(
    connection: Connection,
    request: pb.FindDuplicatesRequest,
    progress: Callable[[float], object] | None,
) -> AsyncGenerator[Group]:
    """A group is held back until the next one shows that it is whole."""
    group: Group | None = None
    async with aclosing(connection.download("FindDuplicates", request)) as responses:
        async for response in responses:
            for part in response.groups:
                if group and part.continued:
                    group.ids += part.ids[1:]
                    group.distances += part.distances[1:]
                    group.scores += part.scores[1:]
                    group.sources += _wire.group(part).sources[1:]
                    continue
                if group:
                    yield group
                group = _wire.group(part)
            if progress:
                progress(response.progress)
    if group:
        yield group


async def backup(connection: Connection, path: Path) -> None:
    offload = connection.transport.offload
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            async with aclosing(connection.download("Backup", pb.BackupRequest())) as parts:
                async for part in parts:
                    await offload(file.write, part.chunk)
            file.flush()
            await offload(os.fsync, descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
