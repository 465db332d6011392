"""Reading a unit's records, the same way for a build and for counting a vocabulary's pieces."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from tokbin.format.manifest import EMPTY
from tokbin.format.plan import InputFile, Unit
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch, FilePart
from tokbin.inputs.reader import read_part
from tokbin.storage import Location, concurrently
from tokbin.storage.base import CONCURRENT_CALLS
from tokbin.threads import read_ahead
from tokbin.write.findings import nothing_usable
from tokbin.write.task import Task

READ_AHEAD_BYTES = 6 << 20
SMALL_FILE_BYTES = 1 << 20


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
        parts = (
            self.part(task.unit, file, 0 if later else task.start.place)
            for later, file in enumerate(task.files[task.start.file :])
        )
        for number, part in enumerate(_with_small_ones_fetched(parts), task.start.file):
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
            bytes_before += part.size

    def batches_ahead(self, task: Task) -> Generator[tuple[int, Batch, int], None, None]:
        return read_ahead(self.batches(task), lambda item: item[1].weight, READ_AHEAD_BYTES)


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
