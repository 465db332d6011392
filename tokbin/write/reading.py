"""Reading a unit of input files as shaped batches, the same way for a build and for counting pieces."""

from __future__ import annotations

import sys
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokbin.errors import Code, DataError
from tokbin.format import file_types
from tokbin.format.manifest import START, Cursor
from tokbin.format.plan import InputFile, Unit, UnitPlan
from tokbin.format.settings import Settings
from tokbin.format.skips import Skip, explain
from tokbin.inputs.reader import FilePart
from tokbin.inputs.small_files import read_parts
from tokbin.storage import Location, locate
from tokbin.threads import read_ahead
from tokbin.write.shaping import Texts, shape

READ_AHEAD_BYTES = 6 << 20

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
        n_usable = np.zeros(len(unit.files), np.int64)
        if start.place or unit.size < sum(file.size for file in unit.files):
            n_usable[start.file] = 1  # it is not seen whole
        first_faults: dict[int, Skip] = {}

        def check_files_before(stop: int) -> None:
            for number in [number for number in first_faults if number < stop]:
                file, fault = unit.files[number], first_faults.pop(number)
                if not n_usable[number]:
                    raise nothing_usable(str(self.roots[file.root] / file.name), fault, self.settings)

        bytes_before = sum(file.size for file in unit.files[: start.file])
        parts = (
            self.part(unit.unit, file, 0 if later else start.place)
            for later, file in enumerate(unit.files[start.file :])
        )
        for file, records, bytes_read in read_parts(parts, self.settings, start.file, bytes_before):
            batch, counts = shape(records, file), np.bincount(records.file_of_each(file))
            n_usable[: len(counts)] += counts
            for skip in batch.skips:
                n_usable[skip.file] -= 1
                if skip.is_fault():
                    first_faults.setdefault(skip.file, skip)
            check_files_before(file)  # or a shard might end beyond such a file, and a resume would miss it
            yield batch, bytes_read
        check_files_before(len(unit.files))

    def batches_ahead(self, unit: UnitFiles, start: Cursor) -> Generator[tuple[Texts, int], None, None]:
        """The same, from a thread of their own."""
        return read_ahead(self.batches(unit, start), lambda item: item[0].weight, READ_AHEAD_BYTES)


def nothing_usable(path: str, first: Skip, settings: Settings, remark: str = "") -> DataError:
    fix = FIXES.get(first.reason, "mend the file, or say what it is with --format")
    where = file_types.describe_place(path, first.place, settings)
    why = f"{where}: {explain(first.detail)}{remark}".removeprefix(path).lstrip(":, ")
    what = f"{path} has no usable record"
    return DataError(Code.NO_USABLE_RECORD, what, why, f"{fix}; or leave it out with --pattern")
