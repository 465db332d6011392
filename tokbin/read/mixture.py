"""Several sources of one corpus, each with a weight."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, CompatibilityError, ConfigError, FormatError
from tokbin.format.mix import checked_weights, read_mix, shares_of
from tokbin.read.arguments import generator, whole
from tokbin.read.source import Source, Tokens
from tokbin.read.streams import Positions
from tokbin.storage import PathLike, locate


class Mixture:
    """A weight is a share of the windows drawn. Sources with a weight of 0 are left out."""

    def __init__(
        self, root: PathLike, weights: Mapping[str, float], *, split: str = "train", mmap: bool = True
    ) -> None:
        location = locate(root)
        self.root, self.split = location.public, split
        self._location, self._mmap = location.resolved(), mmap
        self.sources: tuple[Source, ...] = ()
        shares = shares_of(checked_weights(weights, f"the mixture of {location}"))
        self.names, self.weights = tuple(shares), tuple(shares.values())
        for name in self.names:
            self.sources += (self.open(name),)
        self.dtype = np.result_type(*(source.dtype for source in self.sources))

    @classmethod
    def from_config(
        cls,
        root: PathLike,
        weights: Mapping[str, float] | None = None,
        *,
        split: str = "train",
        mmap: bool = True,
    ) -> Mixture:
        """With the weights in the corpus's mix.json, unless others are given."""
        return cls(root, read_mix(locate(root)) if weights is None else weights, split=split, mmap=mmap)

    def __repr__(self) -> str:
        shares = ", ".join(
            f"{name} {weight:.3g}" for name, weight in zip(self.names, self.weights, strict=True)
        )
        return f"<Mixture {self.root} {self.split}: {shares}>"

    def open(self, name: str) -> Source:
        """Any source of the corpus, provided that its ids mean the same as the mixture's."""
        if name in self.names[: len(self.sources)]:
            return self.sources[self.names.index(name)]
        try:
            source = Source(self._location / name, self.split, mmap=self._mmap)
        except FormatError as error:
            raise (self._no_such_source(name) if error.code == Code.NOT_A_SOURCE else error) from None
        for other in self.sources[:1]:
            if changes := other.meta.vocabulary.differences(source.meta.vocabulary, of_storage=False):
                raise CompatibilityError(
                    Code.SOURCES_DIFFER,
                    f"the sources {self.names[0]!r} and {name!r} of {self.root} cannot be mixed",
                    f"in {name!r}, {'; '.join(changes)}",
                    "build one of them again with the other's tokenizer, BOS and EOS",
                )
        return source

    def choose(self, n: SupportsIndex, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draws n indexes into `sources`."""
        return generator(rng).choice(len(self.sources), size=whole("n", n, 0), p=self.weights)

    def batch(self, batch_size: SupportsIndex, block_size: SupportsIndex, rng: np.random.Generator) -> Tokens:
        """Shape (batch_size, block_size), drawn with replacement. `Loader` draws without."""
        block_size = whole("block_size", block_size, 1)
        for source in self.sources:
            source.check_holds(block_size)  # now, and not on the step that first draws a rare source
        chosen = self.choose(whole("batch_size", batch_size, 0), rng)
        starts = np.empty(len(chosen), np.int64)
        for number in np.unique(chosen).tolist():
            rows = (chosen == number).nonzero()[0]
            starts[rows] = self.sources[number].draw_starts(len(rows), block_size, rng)
        return gather(self.sources, chosen, starts, block_size, self.dtype)

    def _no_such_source(self, name: str) -> ConfigError:
        folders = self._location.folders()
        nearest = difflib.get_close_matches(name, folders, 1)
        return ConfigError(
            Code.NO_SUCH_SOURCE,
            f"{self.root} has no source {name!r}",
            f"its folders are {', '.join(folders[:30])}" if folders else "it is empty or does not exist",
            f"did you mean {nearest[0]!r}?"
            if nearest and nearest != [name]
            else "correct the name, or build it",
        )


def gather(
    sources: Sequence[Source], chosen: NDArray[np.intp], starts: Positions, length: int, dtype: np.dtype[Any]
) -> Tokens:
    """Row i is the window of sources[chosen[i]] at starts[i]."""
    rows: list[Any] = [None] * len(starts)
    for number in set(chosen.tolist()):
        source, mine = sources[number], (chosen == number).nonzero()[0]
        windows: list[Any] = source.stream.rows(starts[mine], length)
        if source.dtype != dtype:
            windows = [np.frombuffer(window, source.dtype).astype(dtype) for window in windows]
        for row, window in zip(mine.tolist(), windows, strict=True):
            rows[row] = window
    return np.frombuffer(bytearray().join(rows), dtype).reshape(-1, length)
