"""The files that a build has only until it is published. No hash covers them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from tokbin.errors import IntegrityError, MissingFileError
from tokbin.format import names, records
from tokbin.format.manifest import Cursor
from tokbin.storage import Location

DEFAULT_MAX_SKIPPED = 0.01
DEFAULT_MAX_RECORD = 256 << 20


@records.stored("started max_skipped max_record")
@dataclass(frozen=True)
class LastRun:
    """What `--resume` alone must know of a build, and its plan may not hold."""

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


@records.stored("unit document why is_binding")
@dataclass(frozen=True)
class Disagreement:
    """The kernel gave other ids than `tokenizers` for a document.

    Workers have moved on by the time that is known, so a resume would not come upon the document again.
    """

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
