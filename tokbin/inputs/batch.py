"""What a reader is asked for, and what it gives."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, DataError
from tokbin.format.manifest import EMPTY
from tokbin.format.run_files import DEFAULT_MAX_RECORD
from tokbin.native.strings import Strings
from tokbin.storage import Location

# Python's part of a batch takes about a millisecond, as the kernel leaves it no warm cache.
BATCH_BYTES = 4 << 20

FETCH_AGAIN = "fetch it again, then run the same command with --overwrite; shards of other units are kept"
INVALID_UTF8 = ("invalid-utf8", "the text is not valid UTF-8, so it may be in a legacy encoding")

Places = NDArray[np.int64]
Faults = Mapping[int, tuple[str, str] | None]
PerDocument = dict[str, NDArray[np.int64]]  # for each kind of `Manifest.counted`, how many each has


@dataclass(frozen=True)
class FilePart:
    """The records of a file that start in bytes start to stop."""

    location: Location
    size: int
    version: str
    start: int
    stop: int
    done: int = 0  # places that the caller already has; a reader need not parse them
    max_record: int = DEFAULT_MAX_RECORD
    stored: bytes | None = field(default=None, repr=False)  # the whole file, if it has been fetched

    def open(self) -> BinaryIO:
        return self.location.open(self.size, self.version) if self.stored is None else io.BytesIO(self.stored)

    def too_long(self, unit: str, number: int, other_fix: str = "mend the file") -> DataError:
        """`number` counts from 0: bytes of the content, or other units within this part."""
        place = f"{unit} {number + (unit != 'byte'):,}"
        place += f" from byte {self.start:,} on" if self.start and unit != "byte" else ""
        return DataError(
            Code.RECORD_TOO_LONG,
            f"{self.location}, {place}: the record is longer than {self.max_record:,} bytes",
            "a record is held in memory whole, and one this long is often a file that lost its line ends",
            f"{other_fix}, or raise --max-record and run the same command; finished shards are kept",
        )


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
    ids: Strings | None = None  # one for each text, empty where it has none
    position: int = 0  # how far into the file reading has come, in stored bytes
    counts: PerDocument = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        texts: Strings,
        first_place: int,
        faults: Faults,
        ids: Strings | None = None,
        counts: PerDocument | None = None,
    ) -> Batch:
        """From a text for each place. An empty one is dropped for its reason and detail in faults.

        One that is not in faults is an empty record, and one with None is no record, as a blank line.
        """
        is_kept = texts.lengths > 0
        reasons = ((index, faults.get(index, (EMPTY, ""))) for index in np.flatnonzero(~is_kept).tolist())
        dropped = [Dropped(first_place + index, *reason) for index, reason in reasons if reason]
        places, end = np.flatnonzero(is_kept) + first_place, first_place + len(texts)
        kept_ids = None if ids is None else ids.where(is_kept)
        kept_counts = {kind: each[is_kept] for kind, each in (counts or {}).items() if each.any()}
        return cls(texts.where(is_kept), places, end, dropped, kept_ids, counts=kept_counts)

    @classmethod
    def nothing(cls, end: int) -> Batch:
        return cls.of(Strings.of([]), end, {})

    @property
    def weight(self) -> int:
        """Roughly the memory that it holds."""
        return len(self.texts.data) + 100 * len(self.dropped) + 4096

    def since(self, place: int) -> Batch:
        first = int(np.searchsorted(self.places, place))
        texts = self.texts.between(first, len(self.texts))
        ids = None if self.ids is None else self.ids.between(first, len(self.ids))
        dropped = [record for record in self.dropped if record.place >= place]
        counts = {kind: each[first:] for kind, each in self.counts.items()}
        return Batch(texts, self.places[first:], self.end, dropped, ids, self.position, counts)
