"""Reading a unit's records, the same way for a build and for counting a vocabulary's pieces."""

from __future__ import annotations

import sys
from collections.abc import Generator
from dataclasses import dataclass, field

from tokbin.format.manifest import EMPTY
from tokbin.format.plan import InputFile, Unit
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch, FilePart
from tokbin.inputs.reader import read_part
from tokbin.storage import Location
from tokbin.write.findings import nothing_usable
from tokbin.write.read_ahead import read_ahead
from tokbin.write.task import Task

READ_AHEAD_BYTES = 6 << 20


@dataclass(frozen=True)
class ReadingJob:
    build: Location  # the folder that workers write to
    roots: list[Location]
    settings: Settings
    max_record: int = field(default=sys.maxsize, kw_only=True)

    def part(self, unit: Unit, file: InputFile, done: int = 0) -> FilePart:
        start, stop = (unit.start, unit.stop) if unit.n_files == 1 else (0, file.size)
        return FilePart(
            self.roots[file.root] / file.name, file.size, file.version, start, stop, done, self.max_record
        )

    def batches(self, task: Task) -> Generator[tuple[int, Batch, int], None, None]:
        """Each batch, with its file's number in the unit and the unit's bytes read so far."""
        bytes_before = sum(file.size for file in task.files[: task.start.file])
        for number, file in enumerate(task.files[task.start.file :], task.start.file):
            part = self.part(task.unit, file, task.start.place if number == task.start.file else 0)
            fault, is_usable = None, part.done > 0 or part.stop - part.start < part.size
            for batch in read_part(part, self.settings):
                is_usable = is_usable or len(batch.texts) > 0
                fault = fault or next((record for record in batch.dropped if record.reason != EMPTY), None)
                yield (
                    number,
                    batch,
                    bytes_before + min(max(batch.position, part.start), part.stop) - part.start,
                )
            if fault and not is_usable:
                raise nothing_usable(str(part.location), fault, self.settings)
            bytes_before += file.size

    def batches_ahead(self, task: Task) -> Generator[tuple[int, Batch, int], None, None]:
        return read_ahead(self.batches(task), lambda item: item[1].weight, READ_AHEAD_BYTES)
