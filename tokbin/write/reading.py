"""Reading a unit of input files as shaped batches, the same way for a build and for counting pieces."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tokbin.errors import Code, DataError
from tokbin.format import file_types
from tokbin.format.manifest import START, Cursor
from tokbin.format.plan import InputFile, Unit, UnitPlan
from tokbin.format.settings import Settings
from tokbin.format.skips import Skip, explain
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import Location, concurrently, locate
from tokbin.storage.base import CONCURRENT_CALLS
from tokbin.threads import read_ahead
from tokbin.write.shaping import Texts, shape

READ_AHEAD_BYTES = 6 << 20
SMALL_FILE_BYTES = 1 << 20

_NAME_THE_FIELD = "name the field that holds the text with --field"
FIXES = {
    "no-field": _NAME_THE_FIELD,
    "not-text": _NAME_THE_FIELD,
    "invalid-utf8": "name the encoding with --encoding, such as cp1252 or gb18030",
}


class UnitFiles(NamedTuple):
    """What a task carries, so that a worker needs no list of all the files."""

    unit: Unit
    files: list[InputFile]

    @classmethod
    def of(cls, plan: UnitPlan, number: int) -> UnitFiles:
        return cls(plan.units[number], plan.files_of(plan.units[number]))

    @property
    def size(self) -> int:
        return self.unit.size


@dataclass(frozen=True)
class UnitReader:
    roots: list[Location]
    settings: Settings
    max_record: int

    @classmethod
    def of(cls, plan: UnitPlan, max_record: int = sys.maxsize) -> UnitReader:
        return cls(list(map(locate, plan.roots)), plan.settings, max_record)

    def part(self, unit: Unit, file: InputFile, done: int = 0) -> FilePart:
        start, stop = (unit.start, unit.stop) if unit.n_files == 1 else (0, file.size)
        location = self.roots[file.root] / file.name
        return FilePart(location, file.size, file.version, start, stop, done, self.max_record)

    def batches(self, unit: UnitFiles, start: Cursor = START) -> Generator[tuple[Texts, int], None, None]:
        """Each batch, with the unit's bytes read so far."""
        bytes_before = sum(file.size for file in unit.files[: start.file])
        parts = (
            self.part(unit.unit, file, 0 if later else start.place)
            for later, file in enumerate(unit.files[start.file :])
        )
        for number, part in enumerate(_with_small_ones_fetched(parts), start.file):
            fault, is_usable = None, part.done > 0 or part.stop - part.start < part.size
            for records in read_part(part, self.settings):
                batch = shape(records, number)
                is_usable = is_usable or len(batch.texts) + len(batch.dropped) > 0
                fault = fault or batch.first_fault
                yield batch, bytes_before + min(max(records.position, part.start), part.stop) - part.start
            if fault and not is_usable:
                raise nothing_usable(str(part.location), fault, self.settings)
            bytes_before += part.size

    def batches_ahead(self, unit: UnitFiles, start: Cursor) -> Generator[tuple[Texts, int], None, None]:
        """The same, from a thread of their own."""
        return read_ahead(self.batches(unit, start), lambda item: item[0].weight, READ_AHEAD_BYTES)


def nothing_usable(path: str, first: Skip, settings: Settings, remark: str = "") -> DataError:
    fix = FIXES.get(first.reason, "mend the file, or say what it is with --format")
    where = file_types.describe_place(path, first.place, settings)
    why = f"{where}: {explain(first.detail)}{remark}".removeprefix(path).lstrip(":, ")
    what = f"{path} has no usable record"
    return DataError(Code.NO_USABLE_RECORD, what, why, f"{fix}; or leave it out with --pattern")


def _with_small_ones_fetched(parts: Iterator[FilePart]) -> Iterator[FilePart]:
    """Many at once, since a request to S3 takes as long as encoding several megabytes."""
    while group := list(islice(parts, CONCURRENT_CALLS)):
        remote = [part for part in group if part.location.is_remote]
        small = [part for part in remote if part.size <= SMALL_FILE_BYTES]
        fetched = dict(zip(small, concurrently(_content, small), strict=True))
        yield from (replace(part, stored=fetched[part]) if part in fetched else part for part in group)


def _content(part: FilePart) -> bytes:
    with part.open() as stored:
        return stored.read(part.size + 1)  # even of an empty file, whose version is thereby checked
