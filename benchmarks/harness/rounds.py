"""Interleaved timing. A machine's speed drifts, so only runs of the same round are compared."""

import os
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

from benchmarks.harness import say
from benchmarks.harness.tables import figure

Result = TypeVar("Result")


def interleave(title: str, runs: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Each run's results, one a round. The order turns, so that no run always comes first."""
    names = list(runs)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for number in range(rounds):
        say(f"{title}: round {number + 1} of {rounds}")
        turn = number % len(names)
        for name in names[turn:] + names[:turn]:
            os.sync()  # or this run would pay for writing back the last one's files
            results[name].append(runs[name]())
    return results


def summary(values: Sequence[float]) -> str:
    """The median, and the range if there are several values."""
    spread = f" ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
    return figure(median(values)) + spread


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios."""
    return figure(median(a / b for a, b in zip(ours, theirs, strict=True))) + "x"
