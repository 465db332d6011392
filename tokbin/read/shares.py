"""Dealing draws out to weighted sources, as a pure function of the draw's number.

The draws are split down a balanced tree. Each fork sends its exact share to the left, rounded to the nearest
draw, so on any prefix a source is off by at most half a draw for each level.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tokbin.read.shuffle import Words

_HALF = 1 << 63


class Shares:
    def __init__(self, weights: Sequence[float]) -> None:
        self._n_sources = len(weights)
        # Nodes 0 to n - 1 are the sources, which lead only to themselves. Forks follow.
        self._share = [0] * len(weights)  # of the left branch, in units of 2^-64
        self._left, self._right = list(range(len(weights))), list(range(len(weights)))
        drawn = [number for number, weight in enumerate(weights) if weight]
        self._root, _ = self._grow(drawn, weights)
        self._depth = (len(drawn) - 1).bit_length()
        self._arrays = np.array(self._share, np.uint64), np.array(self._left), np.array(self._right)

    def counts(self, n_draws: int) -> list[int]:
        """How many of the first n_draws each source gets."""
        counts = [0] * len(self._share)
        counts[self._root] = n_draws
        for fork in reversed(range(self._n_sources, len(counts))):  # parents come after their children
            counts[self._left[fork]] = left = (counts[fork] * self._share[fork] + _HALF) >> 64
            counts[self._right[fork]] = counts[fork] - left
        return counts[: self._n_sources]

    def deal(self, draws: Words) -> tuple[NDArray[np.intp], Words]:
        """Each draw's source, and how many earlier draws that source got."""
        shares, lefts, rights = self._arrays
        nodes = np.full(len(draws), self._root)
        for _ in range(self._depth):
            before = _rounded_product(draws, shares[nodes])
            goes_left = _rounded_product(draws + np.uint64(1), shares[nodes]) > before
            draws = np.where(goes_left, before, draws - before)
            nodes = np.where(goes_left, lefts[nodes], rights[nodes])
        return nodes, draws

    def _grow(self, sources: list[int], weights: Sequence[float]) -> tuple[int, Fraction]:
        if len(sources) == 1:
            return sources[0], Fraction(weights[sources[0]])
        left, left_weight = self._grow(sources[: len(sources) // 2], weights)
        right, right_weight = self._grow(sources[len(sources) // 2 :], weights)
        self._share.append(int(left_weight / (left_weight + right_weight) * 2**64))
        self._left.append(left)
        self._right.append(right)
        return len(self._share) - 1, left_weight + right_weight


def _rounded_product(a: Words, b: Words) -> Words:
    """(a * b + 2^63) >> 64, from 32-bit halves, since numpy has no 128-bit integers."""
    shift, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    a_low, a_high, b_low, b_high = a & mask, a >> shift, b & mask, b >> shift
    first, second = a_high * b_low, a_low * b_high
    middle = (a_low * b_low >> shift) + (first & mask) + (second & mask) + np.uint64(_HALF >> 32)
    product: Words = a_high * b_high + (first >> shift) + (second >> shift) + (middle >> shift)
    return product
