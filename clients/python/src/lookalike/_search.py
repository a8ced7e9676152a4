"""Searches, alone and in batches, each followed to its last page."""

from collections.abc import AsyncIterator, Iterable
from typing import TypedDict

from . import _content, _wire
from ._aliases import pinned, resolve
from ._batches import batches, floor
from ._connection import Connection
from ._types import Error, Hits, Id, Query
from .v1 import lookalike_pb2 as pb

_MAX_PAGE = 10_000
_MAX_QUERIES = 1000
_PICTURES_A_BATCH = 32
# About as many hits as fit in a reply. A page that does not fit costs another scan.
_HITS_A_BATCH = 40_000


class SearchOptions(TypedDict, total=False):
    max_distance: int | None
    """Inclusive."""
    filter: str
    """A condition on attributes, such as `shop = "a" AND price < 20`."""
    rerank: bool
    """Order the nearest codes to a picture by the network's real outputs."""
    rerank_candidates: int
    fingerprint: str
    """Refuse the search unless the collection's model has this fingerprint."""
    allow_partial: bool
    """If a shard of a cluster cannot be reached, search the others in place of failing."""


class Search:
    """What the queries of one call have in common."""

    def __init__(
        self, connection: Connection, collection: str, k: int | None, options: SearchOptions
    ) -> None:
        if k is not None and k < 1:
            raise ValueError("k is at least 1, or None for every match")
        if options.get("rerank") and (k is None or k > _MAX_PAGE):
            raise ValueError(f"rerank needs a k of at most {_MAX_PAGE:,}")
        self._connection = connection
        self._collection = collection
        self._k = k
        self._options = options

    async def one(self, query: Query) -> Hits:
        await self._resolve_if_paged()
        request = await self._request(query)
        return await self._follow(request, await self._connection.call("Search", request))

    async def many(self, queries: Iterable[Query]) -> list[Hits | Error]:
        await self._resolve_if_paged()
        least = floor(min(_MAX_QUERIES, _HITS_A_BATCH // self._page_size(0)))
        results: dict[int, Hits | Error] = {}

        async def requests() -> AsyncIterator[tuple[tuple[int, pb.SearchRequest], int]]:
            for place, query in enumerate(queries):
                try:
                    request = await self._request(query)
                except Error as error:
                    results[place] = error
                else:
                    as_picture = floor(_PICTURES_A_BATCH) if request.HasField("image") else 0
                    yield (place, request), max(least, as_picture, request.ByteSize())

        async for name, (batch, _) in pinned(
            self._connection, self._collection, batches(requests())
        ):
            if name != self._collection:
                for _, request in batch:
                    request.collection = name
            sent = pb.BatchSearchRequest(requests=[request for _, request in batch])
            pages = (await self._connection.call("BatchSearch", sent)).responses
            for (place, request), page in zip(batch, pages, strict=True):
                failed = page.HasField("error")
                results[place] = (
                    _wire.error(page.error) if failed else await self._follow(request, page)
                )
        return [results[place] for place in range(len(results))]

    async def _resolve_if_paged(self) -> None:
        if self._k is None or self._k > _MAX_PAGE:
            self._collection = await resolve(self._connection, self._collection)

    def _page_size(self, found: int) -> int:
        return _MAX_PAGE if self._k is None else min(_MAX_PAGE, self._k - found)

    async def _request(self, query: Query) -> pb.SearchRequest:
        request = pb.SearchRequest(
            collection=self._collection,
            k=self._page_size(0),
            min_sequence=self._connection.sequence,
            **self._options,
        )
        if isinstance(query, Id):
            _wire.check_id(query.id)
            request.id = query.id
        elif (code := _content.as_code(query)) is not None:
            request.code = code
        else:
            request.image = await self._connection.load(query)
        return request

    async def _follow(self, request: pb.SearchRequest, page: pb.SearchResponse) -> Hits:
        hits = Hits()
        while True:
            hits.extend(map(_wire.hit, page.hits))
            hits.flat |= page.flat
            hits.missing_shards |= set(page.missing_shards)
            if not page.next_page_token or len(hits) == self._k:
                return hits
            request.page_token, request.k = page.next_page_token, self._page_size(len(hits))
            page = await self._connection.call("Search", request)
