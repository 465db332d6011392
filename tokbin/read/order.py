"""Which window each row of each step holds. This is all arithmetic: nothing here touches data.

A draw is one row of one step, counted over the whole run. `Shares` gives each draw a source, and says how
many draws that source has had before. `shuffled` turns that count into a window of the source. `Order` joins
the two over the phases of a run, between which the weights or the batch size change.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from tokbin.read.shuffle import Words, key_of, shuffled

_ONE = 1 << 64  # shares are fixed-point numbers


@dataclass(frozen=True)
class Phase:
    """What holds from a step on. Sources go by their keys."""

    step: int
    batch_size: int
    weights: dict[str, float]


class Order:
    """Any step's rows are found without going through the steps before it."""

    def __init__(
        self, phases: Sequence[Phase], n_windows: dict[str, int], seed: int, shuffle_block: int | None
    ) -> None:
        """`shuffle_block` is None for no shuffling."""
        self.phases = list(phases)
        self.keys = sorted(n_windows)  # so that the order of a mix.json's lines does not matter
        self.shuffle_block = shuffle_block
        self._sizes = np.array([n_windows[key] for key in self.keys], np.uint64)
        self._seeds = np.array([key_of(seed, key) for key in self.keys], np.uint64)
        self._steps = [phase.step for phase in phases]
        self._shares: list[Shares] = []
        self._first_draws, self._counts_before = [0], [np.zeros(len(self.keys), np.int64)]
        debts = None  # carried on, or each change of weights would add its own rounding error
        for phase, following in zip_longest(phases, phases[1:]):
            self._shares.append(shares := Shares([phase.weights.get(key, 0) for key in self.keys], debts))
            if following:
                n_draws = (following.step - phase.step) * phase.batch_size
                self._first_draws.append(self._first_draws[-1] + n_draws)
                self._counts_before.append(self._counts_before[-1] + shares.counts(n_draws))
                debts = shares.debts_after(n_draws)

    def phase_at(self, step: int) -> int:
        return bisect_right(self._steps, step) - 1

    def step_of(self, draw: int) -> tuple[int, int]:
        """The step and the row of a draw."""
        number = bisect_right(self._first_draws, draw) - 1
        steps, row = divmod(draw - self._first_draws[number], self.phases[number].batch_size)
        return self._steps[number] + steps, row

    def counts(self, step: int, row: int = 0) -> dict[str, int]:
        """The windows that each source has given before this row of this step."""
        number = self.phase_at(step)
        counts = self._counts_before[number] + self._shares[number].counts(self._draw(number, step) + row)
        return dict(zip(self.keys, counts.tolist(), strict=True))

    def rows(self, steps: range, rows: range) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The source, as an index into `keys`, and the window, for these rows of steps of one phase."""
        number = self.phase_at(steps[0])
        firsts = self._draw(number, steps[0]) + np.arange(len(steps)) * (
            steps.step * self.phases[number].batch_size
        )
        sources, counts = self._shares[number].assign(
            (firsts[:, None] + np.array(rows)).ravel().astype(np.uint64)
        )
        draws = (counts.astype(np.int64) + self._counts_before[number][sources]).astype(np.uint64)
        if self.shuffle_block is None:
            windows = draws % self._sizes[sources]
        else:
            windows = shuffled(draws, self._sizes[sources], self._seeds[sources], self.shuffle_block)
        return sources.reshape(len(steps), -1), windows.astype(np.int64).reshape(len(steps), -1)

    def _draw(self, phase: int, step: int) -> int:
        """Counted from the phase's start."""
        return (step - self._steps[phase]) * self.phases[phase].batch_size


class Shares:
    """Assigns draws to weighted sources, as a pure function of the draw's number.

    The draws are split down a balanced tree. Each fork sends its exact share to the left, rounded to a whole
    draw, so on any prefix a source is off by less than a draw for each level.
    """

    def __init__(self, weights: Sequence[float], debts: Sequence[float] | None = None) -> None:
        """`debts` are the draws that earlier rounding has kept from each source. They tip the rounding."""
        self._n_sources, self._weights, self._debts = len(weights), weights, debts or [0.0] * len(weights)
        # Nodes 0 to n - 1 are the sources, which lead only to themselves. Forks follow.
        self._share = [0] * len(weights)  # of the left branch, in units of 2^-64
        self._bias = [0] * len(weights)  # added before rounding down, in the same units
        self._left, self._right = list(range(len(weights))), list(range(len(weights)))
        drawn = [number for number, weight in enumerate(weights) if weight]
        self._root, _, _ = self._grow(drawn)
        self._depth = (len(drawn) - 1).bit_length()

    def counts(self, n_draws: int) -> list[int]:
        """How many of the first n_draws each source gets."""
        counts = [0] * len(self._share)
        counts[self._root] = n_draws
        for fork in reversed(range(self._n_sources, len(counts))):  # parents come after their children
            counts[self._left[fork]] = left = (counts[fork] * self._share[fork] + self._bias[fork]) >> 64
            counts[self._right[fork]] = counts[fork] - left
        return counts[: self._n_sources]

    def debts_after(self, n_draws: int) -> list[float]:
        total = sum(map(Fraction, self._weights))
        owed = zip(self._debts, self._weights, self.counts(n_draws), strict=True)
        return [debt + float(n_draws * Fraction(weight) / total - count) for debt, weight, count in owed]

    def assign(self, draws: Words) -> tuple[NDArray[np.intp], Words]:
        """Each draw's source, and how many earlier draws that source got."""
        shares, biases = np.array([self._share, self._bias], np.uint64)
        lefts, rights = np.array([self._left, self._right])
        nodes = np.full(len(draws), self._root)
        for _ in range(self._depth):
            before = _scaled(draws, shares[nodes], biases[nodes])
            goes_left = _scaled(draws + np.uint64(1), shares[nodes], biases[nodes]) > before
            draws = np.where(goes_left, before, draws - before)
            nodes = np.where(goes_left, lefts[nodes], rights[nodes])
        return nodes, draws

    def _grow(self, sources: list[int]) -> tuple[int, Fraction, float]:
        """A subtree's root, weight and debt."""
        if len(sources) == 1:
            return sources[0], Fraction(self._weights[sources[0]]), self._debts[sources[0]]
        left, left_weight, left_debt = self._grow(sources[: len(sources) // 2])
        right, right_weight, right_debt = self._grow(sources[len(sources) // 2 :])
        weight, debt = left_weight + right_weight, left_debt + right_debt
        bias = 0.5 + left_debt - float(left_weight / weight) * debt
        self._share.append(int(left_weight / weight * _ONE))
        self._bias.append(min(max(int(bias * _ONE), 0), _ONE - 1))
        self._left.append(left)
        self._right.append(right)
        return len(self._share) - 1, weight, debt


def _scaled(a: Words, b: Words, bias: Words) -> Words:
    """(a * b + bias) >> 64, from 32-bit halves, since numpy has no 128-bit integers."""
    shift, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    a_low, a_high, b_low, b_high = a & mask, a >> shift, b & mask, b >> shift
    first, second = a_high * b_low, a_low * b_high
    middle = ((a_low * b_low + (bias & mask)) >> shift) + (first & mask) + (second & mask) + (bias >> shift)
    result: Words = a_high * b_high + (first >> shift) + (second >> shift) + (middle >> shift)
    return result
