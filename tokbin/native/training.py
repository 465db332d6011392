"""The kernel's half of training a vocabulary. Each object serves one thread at a time, without the GIL."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.native.pipeline import Family
from tokbin.native.strings import Strings

if native.AVAILABLE:
    import tokbin.native._kernel as _kernel

Counts = NDArray[np.uint64]

MOST_BYTES = 1_400_000_000  # of the pieces that a Merger takes, with one more for each


class PieceCounter:
    def __init__(self, family: Family) -> None:
        self._family, self._counter = family, _kernel.PieceCounter()

    def add(self, texts: Strings) -> None:
        invalid = self._counter.add_texts(self._family, texts.data, texts.offsets, native.force_portable())
        if invalid >= 0:
            raise native.InvalidText(invalid)

    def add_counts(self, pieces: Strings, counts: Counts) -> None:
        self._counter.add_counts(pieces.data, pieces.offsets, counts)

    def counts(self) -> tuple[Strings, Counts]:
        """Sorted by the pieces' bytes."""
        data, offsets, counts = self._counter.counts()
        return Strings(data, offsets), counts

    def __len__(self) -> int:
        return len(self._counter)


class Merger:
    """Tokens 0 to 255 are the bytes, and merge k makes token 256 + k."""

    def __init__(self, pieces: Strings, counts: Counts) -> None:
        self._trainer = _kernel.Trainer(pieces.data, pieces.offsets, counts)

    def merge(self, most: int) -> int:
        """Merges the most frequent pair, of equals the smallest, until none is left. Gives their number."""
        return self._trainer.merge(most)

    @property
    def merges(self) -> NDArray[np.uint32]:
        return self._trainer.merges().reshape(-1, 2)

    @property
    def merge_counts(self) -> Counts:
        return self._trainer.merge_counts()

    @property
    def exposures(self) -> Counts:
        """How often each token remains in the text after the merges so far."""
        return self._trainer.exposures()
