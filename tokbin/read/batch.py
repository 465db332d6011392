"""One rank's rows of one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.read.arguments import whole
from tokbin.read.shards import Origin
from tokbin.read.source import Source, Tokens
from tokbin.read.streams import Positions
from tokbin.storage import concurrently


@dataclass(eq=False)
class Batch:
    """One rank's rows of one step, as a `Loader` gives them.

    Ids have the stored type, uint16 or uint32, so convert them for an embedding layer. The documents' ends
    are read only when `positions`, `cu_seqlens` or `max_seqlen` is asked for.

    Attributes:
        step: The step's number, from 0.
        tokens: The ids, of shape `(rows, block_size + 1)`.
        starts: The position of each row's first token in its source.

    Example:
        >>> batch = tokbin.Loader(tokbin.read_source("corpus/code"), block_size=256, batch_size=2).batch(0)
        >>> batch.tokens.shape, batch.inputs.shape, batch.sources
        ((2, 257), (2, 256), ['code', 'code'])
        >>> batch.origins(row=0)[0].file
        '.../data/code/cpython.jsonl'
    """

    step: int
    tokens: Tokens
    starts: Positions
    _chosen: NDArray[np.intp] = field(repr=False)
    _sources: Sequence[Source] = field(repr=False)
    _names: Sequence[str] = field(repr=False)
    # Not functools.cached_property, whose lock before Python 3.12 is shared by all instances.
    _cu_seqlens: NDArray[np.int32] | None = field(default=None, repr=False)

    @property
    def inputs(self) -> Tokens:
        """A view of `tokens` without its last column."""
        return self.tokens[:, :-1]

    @property
    def targets(self) -> Tokens:
        """A view of `tokens` without its first column: the token that follows each input."""
        return self.tokens[:, 1:]

    @property
    def sources(self) -> list[str]:
        """The name of each row's source."""
        return [self._names[number] for number in self._chosen.tolist()]

    @property
    def has_boundaries(self) -> bool:
        """Whether anything has asked for them, and so read the documents' ends."""
        return self._cu_seqlens is not None

    @property
    def cu_seqlens(self) -> NDArray[np.int32]:
        """0, then where each document or row ends in the flattened `inputs`.

        It is int32, as FlashAttention's varlen call takes it.
        """
        if self._cu_seqlens is None:
            n_rows, width = self.inputs.shape

            def ends_of(row: int) -> Any:
                _, ends = self._sources[self._chosen[row]].docs_in(self.starts[row], width)
                return np.minimum(ends, width) + row * width

            is_remote = self._sources[self._chosen[0]].is_remote
            rows = concurrently(ends_of, range(n_rows)) if is_remote else map(ends_of, range(n_rows))
            self._cu_seqlens = np.unique(np.concatenate([[0], *rows])).astype(np.int32)
        return self._cu_seqlens

    @property
    def max_seqlen(self) -> int:
        """The length of the longest sequence in `cu_seqlens`."""
        return int(np.diff(self.cu_seqlens).max())

    @property
    def positions(self) -> Positions:
        """Position ids: int64, shaped like `inputs`, and from 0 again at each document and each row."""
        firsts = np.repeat(self.cu_seqlens[:-1], np.diff(self.cu_seqlens))
        return (np.arange(len(firsts), dtype=np.int64) - firsts).reshape(self.inputs.shape)

    def origins(self, row: int) -> list[Origin]:
        """Return the `Origin` of each document in a row of `tokens`.

        Args:
            row: Counted among this rank's rows, whereas `Loader.origins` counts in the global batch.
        """
        row = whole("row", row, -len(self.tokens), len(self.tokens) - 1)
        return origins_in(self._sources[self._chosen[row]], int(self.starts[row]), self.tokens.shape[1])


def origins_in(source: Source, start: int, length: int) -> list[Origin]:
    return [source.origin(document) for document in source.docs_in(start, length)[0]]
