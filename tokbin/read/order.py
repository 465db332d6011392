"""Which window each row of each step holds. This is all arithmetic: nothing here touches data."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from tokbin.read.shares import Shares
from tokbin.read.shuffle import key_of, shuffled


@dataclass(frozen=True)
class Phase:
    """What holds from a step on. Sources go by their keys."""

    step: int
    batch_size: int
    weights: dict[str, float]


class Order:
    def __init__(
        self, phases: Sequence[Phase], n_windows: dict[str, int], seed: int, shuffle_block: int | None
    ) -> None:
        """`shuffle_block` is None for no shuffling."""
        self.phases = list(phases)
        self.keys = sorted(n_windows)  # so that the order of a mix.json's lines does not matter
        self._shuffle_block = shuffle_block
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
        sources, counts = self._shares[number].deal(
            (firsts[:, None] + np.array(rows)).ravel().astype(np.uint64)
        )
        draws = (counts.astype(np.int64) + self._counts_before[number][sources]).astype(np.uint64)
        if self._shuffle_block is None:
            windows = draws % self._sizes[sources]
        else:
            windows = shuffled(draws, self._sizes[sources], self._seeds[sources], self._shuffle_block)
        return sources.reshape(len(steps), -1), windows.astype(np.int64).reshape(len(steps), -1)

    def _draw(self, phase: int, step: int) -> int:
        """Counted from the phase's start."""
        return (step - self._steps[phase]) * self.phases[phase].batch_size
