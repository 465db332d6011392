"""What a reader is asked for, and what it gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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


class Dropped(NamedTuple):
    place: int
    reason: str
    detail: str = ""


@dataclass
class Batch:
    """Places are lines or rows, counted from 0 at the start of the part."""

    texts: pa.Array  # valid UTF-8, none of them null or empty
    places: Places
    end: int  # the place at which the next batch starts
    dropped: list[Dropped] = field(default_factory=list)  # in order of place
    position: int = 0  # how far into the file reading has come, in stored bytes

    @classmethod
    def of(cls, texts: pa.Array, places: Places, end: int, dropped: list[Dropped] | None = None) -> Batch:
        """Moves the null and empty texts over to the dropped."""
        keep = np.diff(buffers(texts)[1]) > 0
        if texts.null_count:
            keep &= texts.is_valid().to_numpy(zero_copy_only=False)
        dropped = dropped or []
        if not keep.all():
            dropped = sorted(dropped + [Dropped(place, EMPTY) for place in places[~keep].tolist()])
            texts, places = texts.filter(keep), places[keep]
        return cls(texts, places, end, dropped)

    @classmethod
    def nothing(cls, end: int) -> Batch:
        return cls(strings([]), np.zeros(0, np.int64), end)

    def since(self, place: int) -> Batch:
        first = int(np.searchsorted(self.places, place))
        dropped = [record for record in self.dropped if record.place >= place]
        return Batch(self.texts[first:], self.places[first:], self.end, dropped, self.position)


def strings(texts: list[bytes]) -> pa.Array:
    """From valid UTF-8. A single text, which may be huge, is not copied."""
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))


def buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.signedinteger]]:
    """A string array's bytes and offsets, not copied."""
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = texts.buffers()
    width: Any = np.int64 if texts.type in (pa.large_string(), pa.large_binary()) else np.int32
    all_offsets = np.frombuffer(offsets, width, texts.offset + len(texts) + 1)
    return np.frombuffer(data or b"", np.uint8), all_offsets[texts.offset :]


def is_utf8(texts: pa.Array) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
