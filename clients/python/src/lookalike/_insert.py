"""The insert stream. A request is kept until it is acknowledged, so that it can be sent again."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from typing import Any

import grpc

from . import _content, _wire
from ._batches import BATCH_WEIGHT, batches, chunks, each, floor
from ._connection import Backoff, Connection, identify, log
from ._types import Array, Error, Failure, Item, Report
from .v1 import lookalike_pb2 as pb

Progress = Callable[[Report], object]
Weighed = tuple[pb.InsertRequest, int]

# A little more than the server reads ahead, so that it never waits for us.
_WINDOW_WEIGHT = 16 * BATCH_WEIGHT
_PICTURES_A_REQUEST = 8
_CODES_A_REQUEST = 5000
_CODES_A_REQUEST_SKIPPING_COPIES = 1000


class Insertion:
    """One call of `add`, `insert` or `insert_codes`. `template` is a request with no items."""

    def __init__(
        self, connection: Connection, template: pb.InsertRequest, progress: Progress | None
    ) -> None:
        self.report = Report()
        self._connection = connection
        self._template = template
        self._progress = progress
        self._unacknowledged: deque[Weighed] = deque()

    async def items(self, items: Iterable[Item] | AsyncIterable[Item]) -> Report:
        async def requests() -> AsyncIterator[Weighed]:
            async for batch, weight in batches(self._fields(items)):
                request = self._request()
                add = request.items.add
                for fields in batch:
                    add(**fields)
                yield request, weight

        return await self._stream(requests())

    async def codes(self, ids: Sequence[str], codes: Array) -> Report:
        async def requests() -> AsyncIterator[Weighed]:
            for number, batch in enumerate(chunks(ids, _CODES_A_REQUEST)):
                start = number * _CODES_A_REQUEST
                rows = _content.rows(codes[start : start + len(batch)])
                request = self._request()
                add = request.items.add
                for id, code in zip(batch, rows, strict=True):
                    add(id=id, code=code)
                yield request, BATCH_WEIGHT

        return await self._stream(requests())

    def _request(self) -> pb.InsertRequest:
        request = pb.InsertRequest()
        request.CopyFrom(self._template)
        identify(request)
        return request

    async def _fields(
        self, items: Iterable[Item] | AsyncIterable[Item]
    ) -> AsyncIterator[tuple[dict[str, Any], int]]:
        """Not messages, since one costs three times as much to make outside its request."""
        skipping = self._template.skip_copies
        code_floor = floor(_CODES_A_REQUEST_SKIPPING_COPIES if skipping else _CODES_A_REQUEST)
        async for item in each(items):
            try:
                _wire.check_id(item.id)
                fields: dict[str, Any] = {"id": item.id}
                if (code := _content.as_code(item.content)) is not None:
                    fields["code"], weight = code, code_floor
                else:
                    fields["image"] = image = await self._connection.load(item.content)
                    weight = max(len(image), floor(_PICTURES_A_REQUEST))
                if item.attributes:
                    fields["attributes"] = struct = _wire.struct(item.attributes)
                    weight = max(weight, struct.ByteSize())
            except Error as error:
                self.report.failures.append(Failure(item.id, error))
            else:
                yield fields, weight

    async def _stream(self, requests: AsyncIterator[Weighed]) -> Report:
        backoff = Backoff(self._connection)
        while True:
            send, responses = self._connection.transport.exchange("Insert")
            try:
                for request, _ in self._unacknowledged:
                    await send(request)
                while True:
                    while self._has_room() and (weighed := await anext(requests, None)):
                        self._unacknowledged.append(weighed)
                        await send(weighed[0])
                    if not self._unacknowledged:
                        return warn_of_failures(self.report)
                    try:
                        response = await responses.receive()
                    except grpc.RpcError as failure:
                        await backoff.wait(failure)
                        break
                    self._acknowledge(response)
                    backoff = Backoff(self._connection)
            finally:
                responses.cancel()

    def _has_room(self) -> bool:
        return sum(weight for _, weight in self._unacknowledged) < _WINDOW_WEIGHT

    def _acknowledge(self, response: pb.InsertResponse | None) -> None:
        if response is None:
            raise Error(grpc.StatusCode.INTERNAL, "the server ended an insert without answering")
        self._connection.observe(response)
        items, report = self._unacknowledged.popleft()[0].items, self.report
        report.stored += response.stored
        report.failures += _wire.failures(response.errors, items)
        report.flat += (items[index].id for index in response.flat)
        report.copies.update((items[copy.index].id, copy.copy_of) for copy in response.copies)
        report.replaced.update((old.replaced_id, items[old.index].id) for old in response.replaced)
        if self._progress:
            self._progress(report)


def warn_of_failures(report: Report) -> Report:
    """For the caller who does not look at the report."""
    if report.failures:
        first = report.failures[0]
        log.warning(
            "%d failed, the first being %r: %s", len(report.failures), first.id, first.error
        )
    return report
