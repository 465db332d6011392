"""The one shard writer: it cuts a unit's documents into shards, and commits each with its manifest."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokbin.format import names
from tokbin.format.crc import Crcs
from tokbin.format.manifest import START, Cursor, ShardManifest, SplitCounts, Tally
from tokbin.format.plan import Plan, StoredFile
from tokbin.format.skips import Member, Skip, as_in_0_2
from tokbin.jobs.resume import Committed, write_manifest
from tokbin.native.strings import Strings, chosen_stretches
from tokbin.storage import Location, concurrently

try:
    from isal.isal_zlib import crc32 as crc32  # zlib's values, ten times as fast
except ImportError:  # migrating needs only the base install
    from zlib import crc32 as crc32

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Documents:
    """Encoded documents. Each array but `ids` and `dropped` has an entry a document."""

    ids: NDArray[Any]
    ends: Numbers
    text_bytes: NDArray[Any]
    file: Numbers | int  # the number in the unit of each one's input file, or of all
    places: Numbers
    own_ids: Strings | None = None  # what the documents are called; empty for one without
    held_out: NDArray[np.bool_] | None = None
    counts: dict[str, Numbers] = field(default_factory=dict)  # summed into `Tally.counted`
    skips: list[Skip] = field(default_factory=list)  # the records among them that were not written
    dropped: Numbers = field(default_factory=lambda: np.zeros(0, np.int64))  # as in `Texts`
    members: list[Member] = field(default_factory=list)  # of archives, that start among them

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def files(self) -> Numbers:
        return np.broadcast_to(self.file, len(self))

    def origin(self, index: int, places_on: int = 0) -> Cursor:
        return Cursor(int(self.files[index]), int(self.places[index]) + places_on)

    def cut(self, count: int) -> tuple[Documents, Documents]:
        """The first so many, and the rest. The records that were not written go with the next document."""
        n_skips = bisect_right(self.skips, self.origin(count - 1), key=lambda skip: Cursor(*skip[:2]))
        n_members = bisect_right(self.members, self.origin(count - 1), key=lambda each: Cursor(*each[:2]))
        return (
            replace(
                self._between(0, count),
                skips=self.skips[:n_skips],
                members=self.members[:n_members],
                dropped=self.dropped[self.dropped < count],
            ),
            replace(
                self._between(count, len(self)),
                skips=self.skips[n_skips:],
                members=self.members[n_members:],
                dropped=self.dropped[self.dropped >= count] - count,
            ),
        )

    def where(self, mask: NDArray[np.bool_]) -> Documents:
        """Only what the files of a split need."""
        if mask.all():
            return self
        offsets = np.concatenate([[0], self.ends])
        ids, ends = chosen_stretches(self.ids, offsets, mask), np.cumsum(np.diff(offsets)[mask])
        own_ids = None if self.own_ids is None else self.own_ids.where(mask)
        return Documents(ids, ends, self.text_bytes[mask], self.files[mask], self.places[mask], own_ids)

    def _between(self, start: int, stop: int) -> Documents:
        first, last = (int(self.ends[index - 1]) if index else 0 for index in (start, stop))
        return Documents(
            self.ids[first:last],
            self.ends[start:stop] - first,
            self.text_bytes[start:stop],
            self.files[start:stop],
            self.places[start:stop],
            None if self.own_ids is None else self.own_ids.between(start, stop),
            None if self.held_out is None else self.held_out[start:stop],
            {kind: each[start:stop] for kind, each in self.counts.items()},
        )


class ShardWriter:
    """Where shards are cut depends on the documents alone, not on how they arrive in batches."""

    def __init__(
        self,
        folder: Location,
        plan: Plan,
        unit: int = 0,
        number: int = 0,
        start: Cursor = START,
        input_hash: Callable[[Cursor], str | None] = lambda _: None,
        stamp: Callable[[ShardManifest], ShardManifest] = lambda manifest: manifest,
    ) -> None:
        self._folder, self._plan, self._unit, self._number = folder, plan, unit, number
        self._input_hash, self._stamp = input_hash, stamp
        self._shard = self._open(start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shard.abort()

    @property
    def tally(self) -> Tally:
        """Of the open shard."""
        return self._shard.tally

    def add(self, documents: Documents) -> Iterator[Committed[ShardManifest]]:
        """Gives each shard that these documents fill, once it is committed."""
        while True:
            room = self._plan.settings.shard_size - self._shard.n_bytes
            count = int(np.searchsorted(documents.ends, -(-room // documents.ids.itemsize))) + 1
            if count > len(documents):
                self._shard.add(documents)
                return
            filling, documents = documents.cut(count)
            self._shard.add(filling)
            yield self._commit(filling.origin(-1, 1), last=False)

    def finish(self, stop: Cursor) -> Committed[ShardManifest]:
        return self._commit(stop, last=True)

    def _open(self, start: Cursor) -> _OpenShard:
        return _OpenShard(self._folder, self._plan, names.shard_name(self._unit, self._number), start)

    def _commit(self, stop: Cursor, last: bool) -> Committed[ShardManifest]:
        manifest = self._shard.commit_files(stop, last, self._input_hash(stop))
        committed = write_manifest(self._folder, self._stamp(manifest))
        self._number += 1
        self._shard = self._open(stop)
        return committed


class _HashedFile:
    def __init__(self, path: Location, expected_size: int) -> None:
        self.pending = path.create(expected_size)
        self._hash = sha256()
        self._size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._size += len(data)
        self.pending.write(data)

    def commit(self) -> StoredFile:
        self.pending.commit()
        return StoredFile(self._size, self._hash.hexdigest())


class _OpenSplit:
    """What a shard holds of one split so far."""

    def __init__(self, first: Cursor) -> None:
        self.first = self.expected = first
        self.tokens = self.documents = self.text_bytes = self.with_ids = self.id_bytes = 0
        self.lengths = np.zeros(64, np.int64)
        self.crcs = Crcs(0, 0)

    def counts(self, with_crcs: bool) -> SplitCounts:
        lengths, crcs = np.trim_zeros(self.lengths, "b").tolist(), self.crcs if with_crcs else None
        return SplitCounts(
            self.tokens, self.documents, self.text_bytes, lengths, self.first, self.with_ids, crcs
        )


class _OpenShard:
    """A file is made when its first byte comes, so a shard has only those that it needs."""

    def __init__(self, folder: Location, plan: Plan, name: str, start: Cursor) -> None:
        self.n_bytes, self.tally = 0, Tally()
        self._folder, self._plan, self._name, self._start = folder, plan, name, start
        self._files: dict[str, _HashedFile] = {}
        self._splits: dict[str, _OpenSplit] = {}
        self._last_skip: list[Skip] = []  # not yet in the log, since the next batch may lengthen its run

    def add(self, documents: Documents) -> None:
        if documents.held_out is None:
            self._add_to(self._plan.settings.split, documents)
        else:
            self._add_to(self._plan.settings.split, documents.where(~documents.held_out))
            self._add_to(names.HOLDOUT_SPLIT, documents.where(documents.held_out))
        skips, members = documents.skips, documents.members
        if self._plan.has_codes_and_crcs:
            runs = self._last_skip
            for skip in skips:
                if runs and (run := runs[-1].joined(skip)):
                    runs[-1] = run
                else:
                    runs.append(skip)
            self._log(runs[:-1])
            del runs[:-1]
        else:
            self._log(skips := as_in_0_2(skips))
        self._write(names.members_file(self._name), "".join(map(Member.log_line, members)).encode())
        self.tally += Tally.of(documents.text_bytes, documents.counts, skips, len(documents.dropped), members)
        self.n_bytes += documents.ids.nbytes

    def commit_files(self, stop: Cursor, last: bool, input_sha256: str | None) -> ShardManifest:
        """The manifest is for the caller to write, now that all that it names is durable."""
        self._log(self._last_skip)
        files = sorted(self._files)
        stored = concurrently(lambda name: self._files[name].commit(), files)
        return ShardManifest(
            shard=self._name,
            start=self._start,
            stop=stop,
            last=last,
            splits={
                name: self._splits[name].counts(self._plan.has_codes_and_crcs)
                for name in sorted(self._splits)
            },
            skipped=self.tally.skipped,
            first_fault=self.tally.first_fault,
            files=dict(zip(files, stored, strict=True)),
            input_sha256=input_sha256,
            counted=self.tally.counted,
            dropped=self.tally.dropped,
        )

    def abort(self) -> None:
        for file in self._files.values():
            file.pending.abort()

    def _log(self, skips: list[Skip]) -> None:
        self._write(names.log_file(self._name), "".join(map(Skip.log_line, skips)).encode())

    def _add_to(self, split: str, documents: Documents) -> None:
        if not len(documents):
            return
        if split not in self._splits:
            self._splits[split] = _OpenSplit(documents.origin(0))
        held, lengths = self._splits[split], np.diff(documents.ends, prepend=0)
        narrow = _little_endian(documents.ids.astype(f"u{self._plan.vocabulary.least_width}", copy=False))
        held.crcs = Crcs(crc32(narrow, held.crcs.tokens), crc32(_little_endian(lengths), held.crcs.lengths))
        self._write_array(split, names.TOKENS, documents.ids)
        self._write_array(split, names.ENDS, documents.ends + held.tokens)
        self._write_array(split, names.ORIGINS, _new_runs(documents, held))
        self._add_own_ids(split, documents, held)

        held.expected = documents.origin(-1, 1)
        held.tokens += len(documents.ids)
        held.documents += len(documents)
        held.text_bytes += int(documents.text_bytes.sum(dtype=np.int64))
        held.lengths += np.bincount(np.frexp(lengths)[1], minlength=64)

    def _add_own_ids(self, split: str, documents: Documents, held: _OpenSplit) -> None:
        own = documents.own_ids
        lengths = np.zeros(len(documents), np.int64) if own is None else own.lengths.astype(np.int64)
        if own is not None and len(own.joined):
            if not held.id_bytes:  # the documents so far had none
                self._write_array(split, names.ID_ENDS, np.zeros(held.documents, np.int64))
            self._write_array(split, names.IDS, own.joined)
        if held.id_bytes or lengths.any():
            self._write_array(split, names.ID_ENDS, np.cumsum(lengths) + held.id_bytes)
        held.id_bytes += int(lengths.sum())
        held.with_ids += int(np.count_nonzero(lengths))

    def _write_array(self, split: str, kind: str, array: NDArray[Any]) -> None:
        self._write(names.split_file(split, self._name, kind), _little_endian(array))

    def _write(self, name: str, data: bytes | memoryview) -> None:
        if data:
            if name not in self._files:
                self._files[name] = _HashedFile(self._folder / name, self._plan.settings.shard_size)
            self._files[name].write(data)


def _new_runs(documents: Documents, held: _OpenSplit) -> Numbers:
    """A row of document, file and place for each document that does not follow on from the one before."""
    files, places = documents.files, documents.places
    is_new_file = np.diff(files, prepend=held.expected.file) != 0
    breaks = np.flatnonzero(is_new_file | (np.diff(places, prepend=held.expected.place - 1) != 1))
    return np.column_stack([breaks + held.documents, files[breaks], places[breaks]])


def _little_endian(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8).data
