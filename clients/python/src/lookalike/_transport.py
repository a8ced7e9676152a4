"""The two ways to wait for gRPC.

Everything above this file is written once, as coroutines. Those of `Blocking` do their waiting on
the spot and never suspend, so `Client` can run the same code with no event loop.
"""

import asyncio
import queue
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from ._settings import CHANNEL_OPTIONS, Settings
from .v1.lookalike_pb2_grpc import CollectionsStub, ImageSearchStub

T = TypeVar("T")

# What grpc.aio reports, in place of the status, if a call ends in the middle of a write.
_MASKED = "Internal error from Core"


@dataclass
class Stream:
    receive: Callable[[], Awaitable[Any]]
    """The next response, or `None` after the last."""
    cancel: Callable[[], object]


Send = Callable[[Message], Awaitable[None]]


class Transport(Protocol):
    def __init__(self, settings: Settings) -> None: ...
    async def call(self, method: str, request: Message) -> Any: ...
    def download(self, method: str, request: Message) -> Stream: ...
    def exchange(self, method: str) -> tuple[Send, Stream]: ...
    async def offload(self, work: Callable[..., T], *arguments: object) -> T: ...
    async def sleep(self, seconds: float) -> None: ...
    async def close(self) -> None: ...


def _open(flavour: Any, settings: Settings) -> Any:
    if settings.tls is None:
        return flavour.insecure_channel(settings.target, CHANNEL_OPTIONS)
    return flavour.secure_channel(settings.target, settings.tls, CHANNEL_OPTIONS)


def _methods(channel: Any) -> dict[str, Any]:
    stubs: list[Any] = [ImageSearchStub, CollectionsStub]
    return {name: method for stub in stubs for name, method in vars(stub(channel)).items()}


def _timeout_of(method: str, usual: float | None) -> float | None:
    """A compaction takes as long as the store is large."""
    return None if method == "Compact" else usual


class Blocking:
    def __init__(self, settings: Settings) -> None:
        self._metadata, self._timeout = settings.metadata, settings.timeout
        self._channel = _open(grpc, settings)
        self._methods = _methods(self._channel)

    async def call(self, method: str, request: Message) -> Any:
        timeout = _timeout_of(method, self._timeout)
        return self._methods[method](request, metadata=self._metadata, timeout=timeout)

    def download(self, method: str, request: object) -> Stream:
        call = self._methods[method](request, metadata=self._metadata)

        async def receive() -> Any:
            return next(call, None)

        return Stream(receive, call.cancel)

    def exchange(self, method: str) -> tuple[Send, Stream]:
        requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        responses = self.download(method, iter(requests.get, None))

        async def send(request: Message) -> None:
            requests.put(request)

        def cancel() -> None:
            responses.cancel()
            # gRPC's sending thread is waiting for the next request.
            requests.put(None)

        return send, Stream(responses.receive, cancel)

    async def offload(self, work: Callable[..., T], *arguments: object) -> T:
        return work(*arguments)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._channel.close()


class Asyncio:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._metadata, self._timeout = settings.metadata, settings.timeout

    @cached_property
    def _channel(self) -> Any:
        """Opened on first use, since it belongs to the loop that is running."""
        return _open(grpc.aio, self._settings)

    @cached_property
    def _methods(self) -> dict[str, Any]:
        return _methods(self._channel)

    async def call(self, method: str, request: Message) -> Any:
        timeout = _timeout_of(method, self._timeout)
        return await self._methods[method](request, metadata=self._metadata, timeout=timeout)

    def download(self, method: str, request: object) -> Stream:
        call = self._methods[method](request, metadata=self._metadata)

        async def receive() -> Any:
            response = await call.read()
            return None if response is grpc.aio.EOF else response

        return Stream(receive, call.cancel)

    def exchange(self, method: str) -> tuple[Send, Stream]:
        requests: asyncio.Queue[Message | None] = asyncio.Queue()

        async def drain() -> AsyncIterator[Message]:
            while (request := await requests.get()) is not None:
                yield request

        responses = self.download(method, drain())

        async def send(request: Message) -> None:
            requests.put_nowait(request)
            await asyncio.sleep(0)

        async def receive() -> Any:
            try:
                return await responses.receive()
            except grpc.aio.AioRpcError as failure:
                if failure.details() != _MASKED:
                    raise
            await self._unmask(method)

        def cancel() -> None:
            responses.cancel()
            requests.put_nowait(None)

        return send, Stream(receive, cancel)

    async def _unmask(self, method: str) -> NoReturn:
        """A stream with no writes shows any refusal. With none, the connection had broken."""
        call = self._methods[method](metadata=self._metadata)
        await call.wait_for_connection()
        with suppress(grpc.aio.InternalError):
            await call.done_writing()
        await call.read()
        none = grpc.aio.Metadata()
        raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, none, none, "the stream broke")

    async def offload(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.to_thread(work, *arguments)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._channel.close()
