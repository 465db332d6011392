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
    """Several sources of one corpus, each with a weight.

    A weight is a share of the windows drawn, whatever the source's size, so a small source with a large
    weight is repeated. `Loader.epochs` says how often.

    Args:
        root: The corpus's folder.
        weights: Each source's name and weight. Only their ratios matter, and 0 leaves a source out.
        split: The split to open in each source.
        mmap: As for `Source`.

    Attributes:
        root, split: What was opened.
        names: The sources' names, in the order given.
        weights: Their shares, which add up to 1.
        sources: Each one's `Source`.
        dtype: The widest of their id types, which is that of a batch.

    Raises:
        ConfigError: A weight is not valid, or the corpus has no source of that name.
        CompatibilityError: The sources differ in their tokenizer, BOS or EOS.

    Example:
        >>> mix = tokbin.Mixture("corpus", {"prose": 3, "code": 1})
        >>> mix.names, mix.weights
        (('prose', 'code'), (0.75, 0.25))
    """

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
        """Open a corpus with the weights in its mix.json.

        Args:
            root: The corpus's folder.
            weights: Weights to use instead, in which case mix.json is not read.
            split: The split to open in each source.
            mmap: As for `Source`.

        Example:
            >>> tokbin.Mixture.from_config("corpus")
            <Mixture corpus train: prose 0.75, code 0.25>
        """
        return cls(root, read_mix(locate(root)) if weights is None else weights, split=split, mmap=mmap)

    def __repr__(self) -> str:
        shares = ", ".join(
            f"{name} {weight:.3g}" for name, weight in zip(self.names, self.weights, strict=True)
        )
        return f"<Mixture {self.root} {self.split}: {shares}>"

    def open(self, name: str) -> Source:
        """Return any source of the corpus, without adding it to the mixture.

        Args:
            name: The source's name.

        Raises:
            CompatibilityError: Its ids do not mean the same as the mixture's.

        Example:
            >>> tokbin.Mixture("corpus", {"prose": 1}).open("code").name
            'code'
        """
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
        """Return random windows, as an array of shape `(batch_size, block_size)`.

        Each row's source is drawn by weight, and its start evenly and with replacement. `Loader` draws
        without replacement, and can be resumed.

        Args:
            batch_size: The number of windows.
            block_size: The tokens in each. Ask for one more than the model takes, for the targets.
            rng: The numpy `Generator` that draws them.

        Example:
            >>> tokbin.Mixture.from_config("corpus").batch(4, 257, np.random.default_rng(0)).shape
            (4, 257)
        """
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
