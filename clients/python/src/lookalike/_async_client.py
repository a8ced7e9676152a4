"""Every operation, as a coroutine."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from pathlib import Path
from typing import Self, TypeVar, Unpack

from . import _content, _downloads, _files, _items, _wire
from ._aliases import describe, pinned, resolve
from ._base import Base
from ._batches import chunks, each
from ._insert import Insertion, Progress
from ._search import Search, SearchOptions
from ._transport import Asyncio
from ._types import (
    Array,
    Attributes,
    Collection,
    Encoded,
    Error,
    FilePath,
    Group,
    Hits,
    Item,
    Matches,
    Model,
    Picture,
    Query,
    Report,
    StoredItem,
)
from .v1 import lookalike_pb2 as pb

T = TypeVar("T")


class AsyncClient(Base):
    """A client for asyncio. It belongs to the event loop that first uses it."""

    _transport = Asyncio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.transport.close()

    async def add(
        self,
        *paths: FilePath,
        id_prefix: str | None = None,
        exclude: Iterable[str] = (),
        skip_copies: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Indexes files and folders as `lookalike add` does, skipping the unchanged files.

        An id is the file's absolute path, or `id_prefix` and its path from the folder.
        `exclude` holds glob patterns, such as `*.gif` or `drafts`.
        """
        offload = self._connection.transport.offload
        files, report = await offload(_files.find, paths, id_prefix, _plural(exclude))
        collection = await resolve(self._connection, self._collection)
        template = pb.InsertRequest(collection=collection, skip_copies=skip_copies)
        insertion = Insertion(self._connection, template, progress)
        insertion.report = report

        async def changed() -> AsyncIterator[Item]:
            for chunk in chunks(files, 1000):
                ids = [file.id for file in chunk]
                stored = await _items.get(self._connection, collection, ids)
                for file in chunk:
                    before = stored[file.id].attributes if file.id in stored else {}
                    if file.stamp.items() <= before.items():
                        insertion.report.unchanged += 1
                    else:
                        yield Item(file.id, file.path, before | file.stamp)

        return await insertion.items(changed())

    async def insert(
        self,
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        skip_copies: bool = False,
        fingerprint: str = "",
        progress: Progress | None = None,
    ) -> Report:
        """Stores any number of items, and returns once they are durable and searchable.

        A bad item fails alone, in the report. `progress` gets the report after each batch.
        """
        collection = await resolve(self._connection, self._collection)
        template = pb.InsertRequest(
            collection=collection, skip_copies=skip_copies, fingerprint=fingerprint
        )
        return await Insertion(self._connection, template, progress).items(items)

    async def insert_codes(
        self,
        ids: Sequence[str],
        codes: Array,
        *,
        fingerprint: str = "",
        progress: Progress | None = None,
    ) -> Report:
        """`insert` for an array with a row for each id, of packed `uint8` or of `bool` bits."""
        if len(ids) != len(codes):
            raise ValueError(f"there are {len(ids):,} ids and {len(codes):,} codes")
        collection = await describe(self._connection, self._collection)
        _content.check_rows(codes, collection.bits)
        template = pb.InsertRequest(collection=collection.name, fingerprint=fingerprint)
        return await Insertion(self._connection, template, progress).codes(ids, codes)

    async def search(
        self, query: Query, k: int | None = 10, **options: Unpack[SearchOptions]
    ) -> Hits:
        """The `k` nearest items, however many pages they take. `None` asks for every match."""
        return await Search(self._connection, self._collection, k, options).one(query)

    async def search_many(
        self, queries: Iterable[Query], k: int | None = 10, **options: Unpack[SearchOptions]
    ) -> list[Hits | Error]:
        """`search` for each query, or each row of an array, in batches that share their scans."""
        return await Search(self._connection, self._collection, k, options).many(_plural(queries))

    async def match(self, picture: Picture, k: int = 10, *, filter: str = "") -> Matches:
        """The stored copies and edits of a picture, verified by their pixels, with the best first."""
        (found,) = await _items.match(self._connection, self._collection, [picture], k, filter)
        if isinstance(found, Error):
            raise found
        return found

    async def match_many(
        self, pictures: Iterable[Picture], k: int = 10, *, filter: str = ""
    ) -> list[Matches | Error]:
        """`match` for each picture, in order."""
        return await _items.match(self._connection, self._collection, _plural(pictures), k, filter)

    async def encode(self, pictures: Iterable[Picture]) -> list[Encoded | Error]:
        """Each picture's code under the collection's model. Nothing is stored."""
        return await _items.encode(self._connection, self._collection, _plural(pictures))

    async def get(self, ids: Iterable[str], *, thumbnails: bool = False) -> dict[str, StoredItem]:
        """The items by their ids. Unknown ids are left out."""
        return await _items.get(self._connection, self._collection, _plural(ids), thumbnails)

    async def items(self, *, filter: str = "", id_prefix: str = "") -> AsyncGenerator[StoredItem]:
        """The items that match, in id order, fetched a page at a time."""
        collection = await resolve(self._connection, self._collection)
        request = pb.ListRequest(
            collection=collection, filter=filter, id_prefix=id_prefix, page_size=5000
        )
        async for page in self._connection.pages("List", request):
            for item in page.items:
                yield _wire.item(item)

    async def set_attributes(self, attributes: Mapping[str, Attributes]) -> Report:
        """Replaces all the attributes of each of these ids, and keeps their codes."""
        return await _items.set_attributes(self._connection, self._collection, attributes)

    async def rename(self, new_ids: Mapping[str, str]) -> Report:
        """Gives items new ids, which replace any items that have them. All else stays."""
        return await _items.rename(self._connection, self._collection, new_ids)

    async def delete(self, ids: Iterable[str] | None = None, *, filter: str = "") -> int:
        """Removes items by id or by filter, and says how many there were."""
        if (ids is None) == (not filter):
            raise ValueError("give either ids or a filter")
        deleted = 0
        parts = [[]] if ids is None else chunks(_plural(ids), _items.IDS_A_REQUEST)
        async for name, chunk in pinned(self._connection, self._collection, each(parts)):
            request = pb.DeleteRequest(collection=name, ids=chunk, filter=filter)
            deleted += (await self._connection.call("Delete", request)).deleted
        return deleted

    def duplicates(
        self,
        *,
        against: str = "",
        max_distance: int | None = None,
        filter: str = "",
        progress: Callable[[float], object] | None = None,
    ) -> AsyncGenerator[Group]:
        """The groups of copies, edits and similar pictures. `progress` gets a share from 0 to 1.

        With `against`, a group is one of our items, and then its matches in that collection.
        """
        request = pb.FindDuplicatesRequest(
            collection=self._collection, against=against, max_distance=max_distance, filter=filter
        )
        return _downloads.duplicates(self._connection, request, progress)

    async def create_collection(
        self,
        name: str,
        *,
        model: str | None = None,
        bits: int | None = None,
        thumbnails: bool = False,
    ) -> Collection:
        """Give a `model` that the server has loaded, or `bits` for a collection of codes only."""
        if (model is None) == (bits is None):
            raise ValueError("give either a model or a number of bits")
        request = pb.CreateCollectionRequest(
            name=name, model=model, bits=bits, thumbnails=thumbnails
        )
        return _wire.collection(await self._connection.call("CreateCollection", request))

    async def collection(self, name: str | None = None) -> Collection:
        """Describes a collection, by default this client's."""
        return await describe(self._connection, name or self._collection)

    async def collections(self) -> list[Collection]:
        pages = self._connection.pages("ListCollections", pb.ListCollectionsRequest())
        return [_wire.collection(found) async for page in pages for found in page.collections]

    async def update_collection(self, name: str, *, thumbnails: bool) -> Collection:
        request = pb.UpdateCollectionRequest(name=name, thumbnails=thumbnails)
        return _wire.collection(await self._connection.call("UpdateCollection", request))

    async def delete_collection(self, name: str) -> None:
        await self._connection.call("DeleteCollection", pb.DeleteCollectionRequest(name=name))

    async def set_alias(self, alias: str, collection: str, *, replace: bool = False) -> None:
        """Makes or moves an alias, atomically. `replace` deletes a collection with its name."""
        request = pb.SetAliasRequest(alias=alias, collection=collection, replace_collection=replace)
        await self._connection.call("SetAlias", request)

    async def delete_alias(self, alias: str) -> None:
        await self._connection.call("DeleteAlias", pb.DeleteAliasRequest(alias=alias))

    async def models(self) -> list[Model]:
        """The models that the server has loaded."""
        response = await self._connection.call("ListModels", pb.ListModelsRequest())
        return [Model(model.name, model.bits, model.fingerprint) for model in response.models]

    async def backup(self, path: FilePath) -> None:
        """Writes the store to a file for `lookalike restore`. It appears whole or not at all."""
        await _downloads.backup(self._connection, Path(path))

    async def compact(self) -> None:
        """Returns once deleted items have left the server's files. `timeout` does not apply."""
        await self._connection.call("Compact", pb.CompactRequest())


def _plural(values: Iterable[T]) -> Iterable[T]:
    """Keeps `delete("cat")` from deleting `c`, `a` and `t`."""
    if isinstance(values, str | bytes):
        raise TypeError(
            f"expected several values, not one {type(values).__name__}; put it in a list"
        )
    return values
