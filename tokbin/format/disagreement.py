"""disagreement.json: a build's kernel gave other ids than `tokenizers` for a document.

Workers have moved on by the time that is known, so a resume would not come upon the document again.
"""

from __future__ import annotations

from dataclasses import dataclass

from tokbin.errors import MissingFileError
from tokbin.format import names, records
from tokbin.format.manifest import Cursor
from tokbin.storage import Location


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
