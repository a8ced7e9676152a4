"""Interleaved timing, with every answer checked against the others'."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ROUNDS = 5


@dataclass
class Contender:
    """`run(n)` is timed on the n-th input; `read` then turns its answer into something comparable."""

    name: str
    run: Callable[[int], Any]
    read: Callable[[Any], Any] = lambda answer: answer
    # Slow peers get fewer inputs.
    most: int | None = None


@dataclass
class Row:
    """One kind of work: each contender's median and 99th percentile, in milliseconds."""

    work: str
    times: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, name: str, seconds: Sequence[float]) -> None:
        median, tail = np.percentile(seconds, [50, 99]) * 1000
        self.times[name] = (float(median), float(tail))


def timed(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def fastest(variants: Sequence[Contender]) -> Contender:
    """A peer at its best setting."""
    return min(variants, key=lambda variant: min(timed(lambda: variant.run(0)) for _ in range(2)))


def race(work: str, contenders: Sequence[Contender], inputs: int, agree: bool = True) -> Row:
    """The contenders take turns, a few inputs at a time, so that noise falls on all of them."""
    seconds: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    answers: dict[int, Any] = {}
    for turn in range(min(ROUNDS, inputs)):
        for contender in contenders:
            for number in range(turn, min(inputs, contender.most or inputs), ROUNDS):
                started = time.perf_counter()
                answer = contender.run(number)
                seconds[contender.name].append(time.perf_counter() - started)
                answer = contender.read(answer)
                if agree and answers.setdefault(number, answer) != answer:
                    raise SystemExit(f"{work}: {contender.name} disagrees on input {number}")
            # OpenMP's threads spin for a while, which would slow whoever came next.
            time.sleep(0.05)
    row = Row(work)
    for name, samples in seconds.items():
        row.add(name, samples)
    return row
