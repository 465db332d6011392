"""What a reader is asked for, and what it gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.format.manifest import EMPTY
from tokbin.storage import Location

# Big enough to hide Python's overhead, small enough to stay in cache between the stages.
BATCH_BYTES = 2 << 20

Places = NDArray[np.int64]


@dataclass(frozen=True)
class FilePart:
    """The records of a file that start in bytes start to stop."""

    location: Location
    size: int
    version: str
    start: int
    stop: int
    done: int = 0  # places that the caller already has; a reader need not parse them


@dataclass(frozen=True)
class Strings:
    """Arrow's layout of a string array, in numpy: string i is data[offsets[i]:offsets[i + 1]]."""

    data: native.Bytes
    offsets: native.Offsets

    @classmethod
    def of(cls, strings: list[bytes]) -> Strings:
        offsets = np.cumsum([0, *map(len, strings)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(strings), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> native.Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def invalid(self) -> Iterator[int]:
        """The indexes of the strings that are not UTF-8."""
        first = 0
        while (found := native.first_invalid_utf8(self.data, self.offsets[first:])) >= 0:
            yield first + found
            first += found + 1

    def replaced(self, replacements: Mapping[int, bytes]) -> Strings:
        old = self.lengths
        changes = sorted((index, new) for index, new in replacements.items() if new or old[index])
        if not changes:
            return self
        pieces: list[bytes | memoryview] = []
        lengths, kept_from = old.astype(np.int64), self.offsets[0]
        for index, new in changes:
            pieces += [self.data[kept_from : self.offsets[index]].data, new]
            lengths[index], kept_from = len(new), self.offsets[index + 1]
        data = b"".join([*pieces, self.data[kept_from : self.offsets[-1]].data])
        return Strings(np.frombuffer(data, np.uint8), np.concatenate([[0], np.cumsum(lengths)]))


class Dropped(NamedTuple):
    place: int
    reason: str
    detail: str = ""


@dataclass
class Batch:
    """Places are lines or rows, counted from 0 at the start of the part."""

    texts: Strings  # valid UTF-8, none of them empty
    places: Places
    end: int  # the place at which the next batch starts
    dropped: list[Dropped] = field(default_factory=list)  # in order of place
    position: int = 0  # how far into the file reading has come, in stored bytes

    @classmethod
    def of(cls, texts: Strings, first_place: int, faults: Mapping[int, tuple[str, str] | None]) -> Batch:
        """From a text for each place. An empty one is dropped for its reason and detail in faults.

        One that is not in faults is an empty record, and one with None is no record, as a blank line.
        """
        is_kept = texts.lengths > 0
        reasons = ((index, faults.get(index, (EMPTY, ""))) for index in np.flatnonzero(~is_kept).tolist())
        dropped = [Dropped(first_place + index, *reason) for index, reason in reasons if reason]
        kept = Strings(texts.data, texts.offsets[np.append(is_kept, True)])
        return cls(kept, np.flatnonzero(is_kept) + first_place, first_place + len(texts), dropped)

    @classmethod
    def nothing(cls, end: int) -> Batch:
        return cls.of(Strings.of([]), end, {})

    @property
    def weight(self) -> int:
        """Roughly the memory that it holds."""
        return len(self.texts.data) + 100 * len(self.dropped) + 4096

    def since(self, place: int) -> Batch:
        first = int(np.searchsorted(self.places, place))
        texts = Strings(self.texts.data, self.texts.offsets[first:])
        dropped = [record for record in self.dropped if record.place >= place]
        return Batch(texts, self.places[first:], self.end, dropped, self.position)


INVALID_UTF8 = ("invalid-utf8", "the text is not valid UTF-8")
