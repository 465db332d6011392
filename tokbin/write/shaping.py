"""From a batch of records to the documents that they become. Every write passes through `shape`."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokbin.format.manifest import Cursor, Tally
from tokbin.format.skips import EMPTY, Skip
from tokbin.inputs.reader import Counts, Places, Records
from tokbin.native.strings import Strings


@dataclass(frozen=True)
class Texts:
    """Documents of one input file, yet to be encoded, and the records among them that give none."""

    texts: Strings  # valid UTF-8, none of them empty
    own_ids: Strings | None  # what they are called; empty for one without
    places: Places
    counts: Counts
    skips: list[Skip]  # empty or faulty, and logged
    dropped: Places  # left out on purpose, and only counted
    stop: Cursor  # where the next batch starts

    @property
    def file(self) -> int:
        return self.stop.file

    @property
    def first_fault(self) -> Skip | None:
        return next(filter(Skip.is_fault, self.skips), None)

    @property
    def weight(self) -> int:
        """Roughly the memory that it holds."""
        return len(self.texts.data) + 100 * len(self.skips) + 4096

    def keep(self, mask: NDArray[np.bool_]) -> Texts:
        """Drops the other documents."""
        return replace(
            self,
            texts=self.texts.where(mask),
            own_ids=None if self.own_ids is None else self.own_ids.where(mask),
            places=self.places[mask],
            counts={kind: each[mask] for kind, each in self.counts.items()},
            dropped=np.union1d(self.dropped, self.places[~mask]),
        )

    def tally(self) -> Tally:
        return Tally.of(self.texts.lengths, self.counts, self.skips, len(self.dropped))


def shape(records: Records, file: int) -> Texts:
    """A record's document is its text field. `file` is the number of its file in the unit."""
    has_text = records.fields[0].lengths > 0
    unwritten = records.places[~has_text].tolist()
    skips = [Skip(file, place, *records.faults.get(place, (EMPTY, ""))) for place in unwritten]
    kept = records.where(has_text)
    texts, *own_ids = kept.fields
    counts = {kind: each for kind, each in kept.counts.items() if each.any()}
    stop = Cursor(file, records.end)
    return Texts(texts, own_ids[0] if own_ids else None, kept.places, counts, skips, kept.places[:0], stop)
