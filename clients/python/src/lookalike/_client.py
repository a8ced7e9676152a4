"""`AsyncClient`'s own code, run to its end on a transport that blocks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from ._async_client import AsyncClient
from ._base import Base
from ._transport import Blocking

P = ParamSpec("P")
T = TypeVar("T")


def _finish(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as done:
        return cast(T, done.value)
    raise TypeError("an input that awaits needs AsyncClient")


def _call(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method, assigned=["__name__", "__doc__"])
    def blocking(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self, *args, **kwargs))

    return blocking


def _iterate(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T]],
) -> Callable[Concatenate["Client", P], Generator[T]]:
    @wraps(method, assigned=["__name__", "__doc__"])
    def blocking(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        values = method(self, *args, **kwargs)
        try:
            while True:
                yield _finish(anext(values))
        except StopAsyncIteration:
            return
        finally:
            _finish(values.aclose())

    return blocking


class Client(Base):
    """A client that blocks. Threads may share it."""

    _transport = Blocking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _call(AsyncClient.close)

    add = _call(AsyncClient.add)
    insert = _call(AsyncClient.insert)
    insert_codes = _call(AsyncClient.insert_codes)
    search = _call(AsyncClient.search)
    search_many = _call(AsyncClient.search_many)
    match = _call(AsyncClient.match)
    match_many = _call(AsyncClient.match_many)
    encode = _call(AsyncClient.encode)
    get = _call(AsyncClient.get)
    items = _iterate(AsyncClient.items)
    set_attributes = _call(AsyncClient.set_attributes)
    rename = _call(AsyncClient.rename)
    delete = _call(AsyncClient.delete)
    duplicates = _iterate(AsyncClient.duplicates)

    create_collection = _call(AsyncClient.create_collection)
    collection = _call(AsyncClient.collection)
    collections = _call(AsyncClient.collections)
    update_collection = _call(AsyncClient.update_collection)
    delete_collection = _call(AsyncClient.delete_collection)
    set_alias = _call(AsyncClient.set_alias)
    delete_alias = _call(AsyncClient.delete_alias)
    models = _call(AsyncClient.models)
    backup = _call(AsyncClient.backup)
    compact = _call(AsyncClient.compact)
