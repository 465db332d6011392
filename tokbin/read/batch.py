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
    step: int
    tokens: Tokens  # (rows, block_size + 1)
    starts: Positions  # of each row, in its source
    _chosen: NDArray[np.intp] = field(repr=False)
    _sources: Sequence[Source] = field(repr=False)
    _names: Sequence[str] = field(repr=False)
    # Not functools.cached_property, whose lock before Python 3.12 is shared by all instances.
    _cu_seqlens: NDArray[np.int32] | None = field(default=None, repr=False)

    @property
    def inputs(self) -> Tokens:
        return self.tokens[:, :-1]

    @property
    def targets(self) -> Tokens:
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
        """0, then where each document or row ends in the flattened inputs."""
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
        return int(np.diff(self.cu_seqlens).max())

    @property
    def positions(self) -> Positions:
        """Shaped like the inputs. They start again from 0 with each document and each row."""
        firsts = np.repeat(self.cu_seqlens[:-1], np.diff(self.cu_seqlens))
        return (np.arange(len(firsts), dtype=np.int64) - firsts).reshape(self.inputs.shape)

    def origins(self, row: int) -> list[Origin]:
        """The documents in a row of `tokens`."""
        row = whole("row", row, -len(self.tokens), len(self.tokens) - 1)
        return origins_in(self._sources[self._chosen[row]], int(self.starts[row]), self.tokens.shape[1])


def origins_in(source: Source, start: int, length: int) -> list[Origin]:
    return [source.origin(document) for document in source.docs_in(start, length)[0]]
