"""One split of a source, as one long array of token ids."""

from __future__ import annotations

from bisect import bisect_right
from functools import partial
from itertools import accumulate
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, ConfigError, OutOfRangeError, damaged
from tokbin.format import names
from tokbin.format.meta import PublishedBuild, read_meta
from tokbin.read.arguments import whole
from tokbin.read.streams import Stream
from tokbin.storage import Location, PathLike, locate

Tokens = NDArray[np.unsignedinteger[Any]]


class _Shards:
    """The shards of one split, numbered across its builds."""

    def __init__(self, source: Location, split: str, builds: list[PublishedBuild]) -> None:
        self.source, self.split, self.builds = source, split, builds
        self._firsts = [0, *accumulate(len(build.shards) for build in builds)]
        self.tokens = np.concatenate([np.array(build.splits[split].tokens, np.int64) for build in builds])
        self.documents = np.concatenate(
            [np.array(build.splits[split].documents, np.int64) for build in builds]
        )

    def find(self, shard: int) -> tuple[PublishedBuild, int]:
        number = bisect_right(self._firsts, shard) - 1
        return self.builds[number], shard - self._firsts[number]

    def path(self, kind: str, shard: int) -> Location:
        build, index = self.find(shard)
        return self.source / build.name / names.split_file(self.split, build.shards[index], kind)


class Source:
    """Opening reads meta.json alone. What is read comes back as a new array, never as a view of a file."""

    def __init__(self, path: PathLike, split: str = "train") -> None:
        location = locate(path)
        self.path, self.split = location.public, split
        self.meta = read_meta(location)
        if split not in self.meta.splits:
            why, fix = f"it has {', '.join(self.meta.splits)}", "pass one of those as split"
            raise ConfigError(Code.NO_SUCH_SPLIT, f"{location} has no split {split!r}", why, fix)
        self.dtype = np.dtype(self.meta.vocabulary.dtype)
        shards = self._shards = _Shards(location.resolved(), split, self.meta.builds_of(split))
        self._tokens = Stream(partial(shards.path, names.TOKENS), shards.tokens, self.dtype.name)
        self._ends = Stream(partial(shards.path, names.ENDS), shards.documents, "int64")

    def __len__(self) -> int:
        return len(self._tokens)

    def __repr__(self) -> str:
        return f"<Source {self.path} {self.split}: {len(self):,} tokens, {self.n_docs:,} documents>"

    @property
    def n_docs(self) -> int:
        return len(self._ends)

    @property
    def n_shards(self) -> int:
        return int(np.count_nonzero(self._shards.documents))

    @overload
    def __getitem__(self, where: SupportsIndex) -> np.unsignedinteger[Any]: ...
    @overload
    def __getitem__(self, where: slice) -> Tokens: ...
    def __getitem__(self, where: SupportsIndex | slice) -> Any:
        if not isinstance(where, slice):
            return self._tokens.read(self._index("token", where, len(self)), 1)[0]
        positions = range(*where.indices(len(self)))
        if not positions:
            return np.empty(0, self.dtype)
        low, high = sorted((positions[0], positions[-1]))
        return self._tokens.read(low, high - low + 1)[:: positions.step]

    def window(self, start: SupportsIndex, length: SupportsIndex) -> Tokens:
        """Unlike a slice, it is an error for a window to pass the end."""
        start, length = whole("start", start), whole("length", length, 0)
        if not 0 <= start <= len(self) - length:
            raise self._out_of_range(f"window of {length:,} tokens at {start:,}", f"{len(self):,} tokens")
        return self._tokens.read(start, length)

    def doc(self, i: SupportsIndex) -> Tokens:
        """Document i, with its BOS and EOS."""
        i = self._index("document", i, self.n_docs)
        shard = int(self._ends.file_of(i))
        is_first = i == self._ends.starts[shard]
        start, stop = (0, *self._ends.read(i, 1).tolist()) if is_first else self._ends.read(i - 1, 2).tolist()
        if not 0 <= start <= stop <= self._shards.tokens[shard]:
            raise damaged(self._shards.path(names.ENDS, shard), "a document lies outside its shard")
        return self._tokens.read(int(self._tokens.starts[shard]) + start, stop - start)

    def _index(self, noun: str, index: SupportsIndex, count: int) -> int:
        number = whole(f"a {noun}'s index", index)
        if not -count <= number < count:
            raise self._out_of_range(f"{noun} {number:,}", f"{count:,} {noun}s")
        return number % count

    def _out_of_range(self, thing: str, size: str) -> OutOfRangeError:
        why = f"its {self.split} split has {size}"
        return OutOfRangeError(Code.OUT_OF_RANGE, f"{self.path} has no {thing}", why, "stay within that")


def read_source(path: PathLike, split: str = "train") -> Source:
    return Source(path, split)
