"""What every call shares: retries, request ids, and the sequence number that makes reads see writes."""

import logging
import random
import threading
import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any

import grpc
from google.protobuf.message import Message

from . import _content
from ._settings import Settings
from ._transport import Transport
from ._types import Error

log = logging.getLogger("lookalike")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0


def as_error(failure: Any) -> Error:
    return Error(failure.code(), failure.details() or "")


def identify(write: Any) -> None:
    """Every attempt sends the same id, by which the server takes a write only once."""
    write.request_id = str(uuid.uuid4())


class Backoff:
    """One outage, counted from its first failure."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    async def wait(self, failure: grpc.RpcError) -> None:
        """Returns when it is time to try again, or raises."""
        error, settings = as_error(failure), self._connection.settings
        if error.code != grpc.StatusCode.UNAVAILABLE:
            raise error from None
        if self._deadline is None:
            self._deadline = time.monotonic() + settings.retry_for
            log.warning("%s; trying again for up to %g s", error, settings.retry_for)
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise Error(error.code, f"{settings.target} is unavailable: {error.message}") from None
        await self._connection.transport.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


class Connection:
    def __init__(self, transport: Transport, settings: Settings) -> None:
        self.transport = transport
        self.settings = settings
        self.sequence = 0
        self._lock = threading.Lock()

    def observe(self, response: Message) -> None:
        if sequence := getattr(response, "sequence", 0):
            with self._lock:
                self.sequence = max(self.sequence, sequence)

    def _stamp(self, request: Any) -> None:
        if hasattr(request, "min_sequence"):
            request.min_sequence = self.sequence
        if hasattr(request, "request_id"):
            identify(request)

    async def call(self, method: str, request: Message) -> Any:
        self._stamp(request)
        backoff = Backoff(self)
        while True:
            try:
                response = await self.transport.call(method, request)
            except grpc.RpcError as failure:
                await backoff.wait(failure)
            else:
                self.observe(response)
                if hasattr(request, "request_id") and getattr(response, "missing_shards", None):
                    log.warning(
                        "%s is stored, but its count leaves out the shards %s, which are down",
                        method,
                        response.missing_shards,
                    )
                return response

    async def pages(self, method: str, request: Any) -> AsyncGenerator[Any]:
        while True:
            page = await self.call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def download(self, method: str, request: Message) -> AsyncGenerator[Any]:
        """A stream cannot be resumed, so it is retried only until its first response."""
        self._stamp(request)
        backoff, begun = Backoff(self), False
        while True:
            stream = self.transport.download(method, request)
            try:
                while (response := await stream.receive()) is not None:
                    begun = True
                    yield response
                return
            except grpc.RpcError as failure:
                if begun:
                    raise as_error(failure) from None
                await backoff.wait(failure)
            finally:
                stream.cancel()

    async def load(self, picture: object) -> bytes:
        limit = self.settings.max_image_bytes
        if isinstance(picture, bytes):
            return _content.as_file(picture, limit)
        return await self.transport.offload(_content.as_file, picture, limit)
