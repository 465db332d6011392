"""last-run.json: what `--resume` alone must know of an unfinished build, and its plan may not hold."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from tokbin.errors import IntegrityError, MissingFileError
from tokbin.format import names, records
from tokbin.format.manifest import Cursor
from tokbin.storage import Location

DEFAULT_MAX_SKIPPED = 0.01
DEFAULT_MAX_RECORD = 256 << 20


@dataclass(frozen=True)
class LastRun:
    started: float = 0.0
    max_skipped: float = DEFAULT_MAX_SKIPPED
    max_record: int = DEFAULT_MAX_RECORD

    @classmethod
    def read(cls, build: Location) -> LastRun:
        with suppress(IntegrityError, MissingFileError):
            return records.parse(cls, (build / names.LAST_RUN).read(), build)
        return cls()

    def write(self, build: Location) -> None:
        (build / names.LAST_RUN).write(records.dump(self))


# disagreement.json: a build's kernel gave other ids than `tokenizers` for a document.
#
# Workers have moved on by the time that is known, so a resume would not come upon the document again.


@dataclass(frozen=True)
class Disagreement:
    unit: int
    document: Cursor
    why: str
    is_binding: bool  # then none of the build's shards may be published

    @classmethod
    def read(cls, build: Location) -> Disagreement | None:
        try:
            return records.parse(cls, (build / names.DISAGREEMENT).read(), build / names.DISAGREEMENT)
        except MissingFileError:
            return None

    def write(self, build: Location) -> None:
        (build / names.DISAGREEMENT).write(records.dump(self))
