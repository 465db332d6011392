"""The files of one open shard, hashed as they are written."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.format import names
from tokbin.format.manifest import Cursor, Manifest, Skip, SplitCounts
from tokbin.format.plan import StoredFile
from tokbin.native.strings import Strings, chosen_stretches
from tokbin.storage import Location, concurrently

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Documents:
    """Encoded documents of one input file. Each array but `ids` has an entry a document."""

    ids: NDArray[Any]
    ends: Counts
    text_bytes: NDArray[Any]
    file: int
    places: Counts
    own_ids: Strings | None = None  # what the documents are called; empty for one without
    held_out: NDArray[np.bool_] | None = None
    counts: dict[str, Counts] = field(default_factory=dict)  # summed into `Manifest.counted`

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, part: slice) -> Documents:
        start, stop, _ = part.indices(len(self))
        first, last = (int(self.ends[index - 1]) if index else 0 for index in (start, stop))
        ends = self.ends[part] - first
        own_ids = None if self.own_ids is None else self.own_ids.between(start, stop)
        held_out = None if self.held_out is None else self.held_out[part]
        counts = {kind: each[part] for kind, each in self.counts.items()}
        return Documents(
            self.ids[first:last],
            ends,
            self.text_bytes[part],
            self.file,
            self.places[part],
            own_ids,
            held_out,
            counts,
        )

    def where(self, mask: NDArray[np.bool_]) -> Documents:
        if mask.all():
            return self
        offsets = np.concatenate([[0], self.ends])
        ids, ends = chosen_stretches(self.ids, offsets, mask), np.cumsum(np.diff(offsets)[mask])
        own_ids = None if self.own_ids is None else self.own_ids.where(mask)
        counts = {kind: each[mask] for kind, each in self.counts.items()}
        return Documents(
            ids, ends, self.text_bytes[mask], self.file, self.places[mask], own_ids, None, counts
        )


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


class _SplitTally:
    def __init__(self, first: Cursor) -> None:
        self.first = self.expected = first
        self.tokens = self.documents = self.text_bytes = self.with_ids = self.id_bytes = 0
        self.lengths = np.zeros(64, np.int64)

    def counts(self) -> SplitCounts:
        lengths = np.trim_zeros(self.lengths, "b").tolist()
        return SplitCounts(self.tokens, self.documents, self.text_bytes, lengths, self.first, self.with_ids)


class OpenShard:
    """A file is made when its first byte comes, so a shard has only those that it needs."""

    def __init__(self, build: Location, name: str, start: Cursor, expected_size: int) -> None:
        self.name, self.start = name, start
        self.n_bytes = self.n_records = self.n_faults = 0
        self.first_fault: Skip | None = None
        self._build, self._expected_size = build, expected_size
        self._files: dict[str, _HashedFile] = {}
        self._splits: dict[str, _SplitTally] = {}
        self._skipped: Counter[str] = Counter()
        self._counted: Counter[str] = Counter()

    def add(self, split: str, documents: Documents) -> None:
        if not len(documents):
            return
        if split not in self._splits:
            self._splits[split] = _SplitTally(Cursor(documents.file, int(documents.places[0])))
        tally = self._splits[split]
        self._write_array(split, names.TOKENS, documents.ids)
        self._write_array(split, names.ENDS, documents.ends + tally.tokens)
        self._write_array(split, names.ORIGINS, _new_runs(documents, tally))
        self._add_own_ids(split, documents, tally)

        tally.expected = Cursor(documents.file, int(documents.places[-1]) + 1)
        tally.tokens += len(documents.ids)
        tally.documents += len(documents)
        tally.text_bytes += int(documents.text_bytes.sum(dtype=np.int64))
        tally.lengths += np.bincount(np.frexp(np.diff(documents.ends, prepend=0))[1], minlength=64)
        self._counted += Counter({kind: int(each.sum()) for kind, each in documents.counts.items()})
        self.n_bytes += documents.ids.nbytes
        self.n_records += len(documents)

    def log(self, skips: list[Skip]) -> None:
        faults = list(filter(Skip.is_fault, skips))
        self.first_fault = self.first_fault or next(iter(faults), None)
        self.n_faults += len(faults)
        self.n_records += len(skips)
        self._skipped.update(skip.reason for skip in skips)
        lines = "".join(json.dumps(skip._asdict()) + "\n" for skip in skips)
        self._write(names.log_file(self.name), lines.encode())

    def commit_files(self, stop: Cursor, last: bool) -> Manifest:
        """The manifest is for the caller to write, now that all that it names is durable."""
        files = sorted(self._files)
        stored = concurrently(lambda name: self._files[name].commit(), files)
        return Manifest(
            shard=self.name,
            start=self.start,
            stop=stop,
            last=last,
            splits={split: self._splits[split].counts() for split in sorted(self._splits)},
            skipped=dict(sorted(self._skipped.items())),
            first_fault=self.first_fault,
            files=dict(zip(files, stored, strict=True)),
            counted=dict(sorted(self._counted.items())),
        )

    def abort(self) -> None:
        for file in self._files.values():
            file.pending.abort()

    def _add_own_ids(self, split: str, documents: Documents, tally: _SplitTally) -> None:
        own = documents.own_ids
        lengths = np.zeros(len(documents), np.int64) if own is None else own.lengths.astype(np.int64)
        if own is not None and len(own.joined):
            if not tally.id_bytes:  # the documents so far had none
                self._write_array(split, names.ID_ENDS, np.zeros(tally.documents, np.int64))
            self._write_array(split, names.IDS, own.joined)
        if tally.id_bytes or lengths.any():
            self._write_array(split, names.ID_ENDS, np.cumsum(lengths) + tally.id_bytes)
        tally.id_bytes += int(lengths.sum())
        tally.with_ids += int(np.count_nonzero(lengths))

    def _write_array(self, split: str, kind: str, array: NDArray[Any]) -> None:
        little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        self._write(names.split_file(split, self.name, kind), little_endian.ravel().view(np.uint8).data)

    def _write(self, name: str, data: bytes | memoryview) -> None:
        if data:
            if name not in self._files:
                self._files[name] = _HashedFile(self._build / name, self._expected_size)
            self._files[name].write(data)


def _new_runs(documents: Documents, tally: _SplitTally) -> Counts:
    """A row of document, file and place for each document that does not follow on from the one before."""
    before = tally.expected.place - 1 if tally.expected.file == documents.file else -2
    breaks = np.flatnonzero(np.diff(documents.places, prepend=before) != 1)
    return np.column_stack(
        [breaks + tally.documents, np.full_like(breaks, documents.file), documents.places[breaks]]
    )
