"""Cuts long inputs into requests.

An entry weighs its bytes, but no less than a floor. So one limit bounds both a request's size and
its count of entries.
"""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

BATCH_WEIGHT = 2 << 20


async def batches(entries: AsyncIterable[tuple[T, int]]) -> AsyncIterator[tuple[list[T], int]]:
    """Each batch with its weight. An entry that is heavier than a batch goes alone."""
    batch: list[T] = []
    total = 0
    async for entry, weight in entries:
        if batch and total + weight > BATCH_WEIGHT:
            yield batch, total
            batch, total = [], 0
        batch.append(entry)
        total += weight
    if batch:
        yield batch, total


def floor(entries_in_a_batch: int) -> int:
    return -(-BATCH_WEIGHT // entries_in_a_batch)


def chunks(values: Iterable[T], size: int) -> Iterator[list[T]]:
    values = iter(values)
    while chunk := list(islice(values, size)):
        yield chunk


async def each(values: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(values, AsyncIterable):
        async for value in values:
            yield value
    else:
        for value in values:
            yield value
