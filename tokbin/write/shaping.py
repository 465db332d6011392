"""From a batch of records to the documents that they become. Every write passes through `shape`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tokbin.format.manifest import Cursor, Tally
from tokbin.format.skips import Member, Skip
from tokbin.inputs.reader import Counts, Places, Records
from tokbin.native.strings import Strings


@dataclass(frozen=True)
class Texts:
    """Documents that are yet to be encoded, and the records among them that give none."""

    texts: Strings  # valid UTF-8, none of them empty
    own_ids: Strings | None  # what they are called; empty for one without
    files: Places  # the number in the unit of each one's file
    places: Places
    counts: Counts
    skips: list[Skip]  # empty or faulty, and logged
    dropped: Places  # left out on purpose, and only counted: for each, how many documents come before it
    stop: Cursor  # where the next batch starts
    members: list[Member] = field(default_factory=list)

    @property
    def first_fault(self) -> Skip | None:
        return next(filter(Skip.is_fault, self.skips), None)

    @property
    def weight(self) -> int:
        """Roughly the memory that it holds."""
        return len(self.texts.data) + 100 * (len(self.skips) + len(self.members)) + 4096

    def keep(self, mask: NDArray[np.bool_]) -> Texts:
        """Drops the other documents."""
        kept_before = np.concatenate([[0], np.cumsum(mask)])
        return replace(
            self,
            texts=self.texts.where(mask),
            own_ids=None if self.own_ids is None else self.own_ids.where(mask),
            files=self.files[mask],
            places=self.places[mask],
            counts={kind: each[mask] for kind, each in self.counts.items()},
            dropped=np.sort(kept_before[np.concatenate([self.dropped, np.flatnonzero(~mask)])]),
        )

    def tally(self) -> Tally:
        return Tally.of(self.texts.lengths, self.counts, self.skips, len(self.dropped), self.members)


def shape(records: Records, file: int) -> Texts:
    """A record's document is its text field. `file` is the number in the unit of the batch's last file."""
    has_text, files = records.fields[0].lengths > 0, records.file_of_each(file)
    skips = [] if has_text.all() else _skips(records, files[~has_text], records.places[~has_text])
    if records.empty:
        skips = [Skip.empty(file, records.empty.start, len(records.empty))]
    kept = records.where(has_text)
    texts, own_ids = kept.fields[0], kept.fields[1] if kept.fields[1:] else None
    counts = {kind: each for kind, each in kept.counts.items() if each.any()}
    stop = Cursor(file, records.end)
    members = [member._replace(file=file) for member in records.members]
    return Texts(
        texts, own_ids, kept.file_of_each(file), kept.places, counts, skips, kept.places[:0], stop, members
    )


def _skips(records: Records, files: Places, places: Places) -> list[Skip]:
    """One for each fault, and one for each run of empty records."""
    starts_run = (np.diff(places, prepend=-2) != 1) | (np.diff(files, prepend=-1) != 0)
    if records.faults:
        faulty = list(records.faults) if records.files is None else [place for _, place in records.faults]
        may_be_fault = np.isin(places, faulty)  # or else the shard's writer joins the run again
        starts_run |= may_be_fault | np.roll(may_be_fault, 1)
    starts = np.flatnonzero(starts_run)
    runs = np.column_stack([files[starts], places[starts], np.diff(starts, append=len(places))]).tolist()
    return [
        Skip(file, place, *fault)
        if (fault := records.fault_at(file, place))
        else Skip.empty(file, place, length)
        for file, place, length in runs
    ]
