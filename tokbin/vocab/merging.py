"""From counts to merges, and Pruned BPE's choice of the tokens that a model sees."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokbin.errors import Code, DataError, bad_argument
from tokbin.native.pipeline import NO_ID
from tokbin.native.training import Merger
from tokbin.progress import Reporter

MAX_GROWTH = 1.2
FEWEST_ADDED = 25
LARGEST_SLICE = 512  # of merges, between two chances for progress and Ctrl+C


class Merges(NamedTuple):
    """Tokens 0 to 255 are the bytes, and pair k makes token 256 + k."""

    pairs: list[list[int]]
    is_visible: list[bool]  # for each pair
    threshold: int | None = None


@dataclass(frozen=True)
class Goal:
    vocab_size: int
    n_special: int
    prune: float | None = None
    min_exposure: int | None = None
    max_growth: float = MAX_GROWTH

    def __post_init__(self) -> None:
        least = 256 + self.n_special
        if not (isinstance(self.vocab_size, numbers.Integral) and least <= self.vocab_size < NO_ID):
            expected = (
                f"a whole number from {least:,} (256 bytes and {self.n_special:,} special) to {NO_ID - 1:,}"
            )
            raise bad_argument("--vocab-size", self.vocab_size, expected)
        if self.prune is not None and not (_is_number(self.prune) and 0 < self.prune <= 1):
            raise bad_argument("--prune", self.prune, "a fraction above 0, usually 0.2 to 0.4")
        if self.min_exposure is not None:
            if not (isinstance(self.min_exposure, numbers.Integral) and self.min_exposure > 0):
                raise bad_argument("--min-exposure", self.min_exposure, "a whole number, 1 or more")
            if self.prune is not None:
                raise bad_argument("--min-exposure", self.min_exposure, "left out with --prune")
        if not (_is_number(self.max_growth) and self.max_growth >= 1):
            raise bad_argument("--max-growth", self.max_growth, "a factor of 1 or more, such as 1.5")

    @property
    def n_merges(self) -> int:
        return int(self.vocab_size) - 256 - self.n_special


def learn(merger: Merger, goal: Goal, reporter: Reporter) -> Merges:
    wanted = goal.n_merges
    if (made := _merge(merger, 0, wanted, reporter)) < wanted:
        raise DataError(
            Code.TOO_LITTLE_TEXT,
            f"there is too little text for {goal.vocab_size:,} tokens",
            f"after {made:,} merges each piece is one token, and {wanted:,} merges are needed",
            f"give more text or a larger --sample, or lower --vocab-size to {256 + goal.n_special + made:,}",
        )
    if not wanted:
        return Merges([], [])
    if goal.prune is not None:
        threshold = math.ceil(_exact(goal.prune) * int(merger.merge_counts[-1]))
    elif goal.min_exposure is not None:
        threshold = int(goal.min_exposure)
    else:
        return Merges(merger.merges.tolist(), [True] * wanted)

    largest = min(math.floor(_exact(goal.max_growth) * int(goal.vocab_size)), NO_ID - 1)
    most = largest - 256 - goal.n_special
    while (missing := wanted - int(np.count_nonzero(reaches := merger.exposures[256:] >= threshold))) > 0:
        more = max(FEWEST_ADDED, math.ceil(Fraction(11, 10) * missing))
        before, made = made, _merge(merger, made, min(made + more, most), reporter)
        if made == before:
            flag = "--min-exposure" if goal.prune is None else "--prune"
            at_limit = f"--max-growth {goal.max_growth:g} allows no more than {largest:,} tokens in all"
            raise DataError(
                Code.CANNOT_PRUNE,
                f"at an exposure of {threshold:,}, {missing:,} of {goal.vocab_size:,} tokens are missing",
                at_limit if made == most else f"after {made:,} merges no pair is left",
                f"lower {flag} or --vocab-size, or "
                + ("raise --max-growth" if made == most else "give more text"),
            )
    kept = int(np.flatnonzero(reaches)[wanted - 1]) + 1
    return Merges(merger.merges[:kept].tolist(), reaches[:kept].tolist(), threshold)


def _merge(merger: Merger, made: int, total: int, reporter: Reporter) -> int:
    """Goes on until there are `total` merges or no pair is left, and gives their number."""
    # The first merges touch most pieces, and each takes as long as thousands of the last.
    while made < total and (more := merger.merge(min(total - made, made // 8 + 1, LARGEST_SLICE))):
        made += more
        reporter.advance(made, total, stage="merging")
    return made


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _exact(number: float) -> Fraction:
    """As it was written: in floats, 0.28 times 25 is more than 7."""
    return Fraction(str(number))
