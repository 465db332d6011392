"""Knowing input files by what they hold: the documents that a build's shards have of each.

A file's opening is the digests of its first few documents' ids. It is read from the shards, so it needs no
record of its own, and is the same whatever the file's name, format or compression.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, Issue, MissingFileError, damaged
from tokbin.format import names
from tokbin.format.manifest import ShardManifest
from tokbin.format.plan import Plan
from tokbin.storage import Location, concurrently
from tokbin.storage.base import width_for

RUN = 4  # documents in an opening
GAP_BYTES = 32 << 10  # ranges that lie closer are read as one
READ_BYTES = 8 << 20
# Files of one document often have equal lengths, so comparing them all would read most of a build again.
MOST_SINGLES, MOST_SINGLE_TOKENS = 20_000, 32 << 20

Numbers: TypeAlias = NDArray[np.int64]
Opening: TypeAlias = tuple[bytes, ...]


def digest(ids: bytes | memoryview) -> bytes:
    return sha256(ids).digest()[:16]


def open_alike(one: Opening, other: Opening) -> bool:
    """Whether they agree as far as both go. One common page is no run, even if it is repeated."""
    shared = min(len(one), len(other))
    return one[:shared] == other[:shared] and len(set(one[:shared])) > 1


class _Part(NamedTuple):
    """What a shard holds of one split."""

    manifest: ShardManifest
    split: str


class StoredFiles:
    """A build's input files, by their numbers in its plan. Making it reads only `.origins` and `.ends`."""

    def __init__(
        self, folder: Location, plan: Plan, manifests: Iterable[ShardManifest], splits: Collection[str]
    ) -> None:
        self.plan, self._folder = plan, folder
        self._parts = [_Part(each, split) for each in manifests for split in each.splits if split in splits]
        found = concurrently(self._survey, range(len(self._parts)), width_for(folder))
        spans = np.concatenate([np.zeros((0, 4), np.int64), *(each for each, _ in found)])
        self._spans = spans[np.argsort(spans[:, 0], kind="stable")]
        self.counts = np.bincount(spans[:, 0], spans[:, 3] - spans[:, 2], len(plan.files)).astype(np.int64)
        heads = np.concatenate([np.zeros((0, 7), np.int64), *(each for _, each in found)])
        heads = heads[np.lexsort(heads[:, 3::-1].T)]
        rank = _ranks(heads[:, 0])
        self._heads = heads[rank < RUN][:, [0, 4, 5, 6]]
        self.lengths = np.zeros((len(plan.files), 2), np.int64)  # of each file's first two documents
        self.lengths[heads[rank < 2, 0], rank[rank < 2]] = (heads[:, 6] - heads[:, 5])[rank < 2]

    def path(self, file: int) -> str:
        return self.plan.path_of(self.plan.files[file])

    def openings(self, files: Numbers) -> dict[int, Opening]:
        heads = self._heads[np.isin(self._heads[:, 0], files)]
        order = np.argsort(heads[:, 1], kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(heads[order, 1])) + 1) if len(order) else []

        def read(rows: Numbers) -> list[bytes]:
            return list(self._digests(self._parts[heads[rows[0], 1]], heads[rows, 2:]))

        digests = [each for group in concurrently(read, groups, width_for(self._folder)) for each in group]
        found: dict[int, Opening] = defaultdict(tuple)
        for file, at in zip(heads[:, 0].tolist(), np.argsort(order).tolist(), strict=True):
            found[file] += (digests[at],)
        return dict(found)

    def documents(self, file: int) -> Iterator[tuple[str, bytes]]:
        """The split and the digest of each, in order within a split."""
        low, high = np.searchsorted(self._spans[:, 0], [file, file + 1])
        for _, number, first, stop in self._spans[low:high].tolist():
            part = self._parts[number]
            for each in self._digests(part, self._bounds(part, np.arange(first, stop))):
                yield part.split, each

    def _survey(self, number: int) -> tuple[Numbers, Numbers]:
        """A row for each file in a part, and one for each document that may be among a file's first.

        The first has file, part, and first and stop document. The second has file, unit, shard, place, part,
        and start and stop token.
        """
        part = manifest, split = self._parts[number]
        counts, (unit_number, shard) = manifest.splits[split], map(int, manifest.shard.split("-"))
        unit, path = self.plan.units[unit_number], self._path(part, names.ORIGINS)
        size = manifest.files[path.name].size if path.name in manifest.files else 0
        stored = _read(path, 0, size if unit.n_files > 1 else min(size, 24 * RUN))
        runs = np.concatenate([[0, *counts.first], np.frombuffer(stored, "<i8")]).reshape(-1, 3)
        edges = np.flatnonzero(np.diff(runs[:, 1], prepend=-1))
        files, firsts = runs[edges, 1] + unit.first_file, runs[edges, 0]
        stops = np.append(firsts[1:], counts.documents)
        if files.min() < 0 or files.max() >= len(self.plan.files) or (stops <= firsts).any():
            raise damaged(path, "it does not fit its build's plan")
        of_file = np.repeat(np.arange(len(files)), np.minimum(stops - firsts, RUN))
        documents = firsts[of_file] + _ranks(of_file)
        run = runs[np.searchsorted(runs[:, 0], documents, "right") - 1]
        head = files[of_file], unit_number, shard, run[:, 2] + documents - run[:, 0], number
        return (
            np.column_stack(np.broadcast_arrays(files, number, firsts, stops)),
            np.column_stack([*np.broadcast_arrays(*head), self._bounds(part, documents)]),
        )

    def _bounds(self, part: _Part, documents: Numbers) -> Numbers:
        """Each one's start and stop, in tokens."""
        entries = np.union1d(documents[documents > 0] - 1, documents)
        runs = np.flatnonzero(np.diff(entries, prepend=-2) > 1)
        ranges = np.column_stack([entries[runs], entries[np.append(runs[1:], len(entries)) - 1] + 1])
        ends = np.frombuffer(b"".join(_pieces(self._path(part, names.ENDS), 8 * ranges)), "<i8")
        at = np.searchsorted(entries, documents)
        return np.column_stack([np.where(documents > 0, ends[at - 1], 0), ends[at]])

    def _digests(self, part: _Part, bounds: Numbers) -> Iterator[bytes]:
        return map(digest, _pieces(self._path(part, names.TOKENS), bounds * self.plan.vocabulary.width))

    def _path(self, part: _Part, kind: str) -> Location:
        return self._folder / names.split_file(part.split, part.manifest.shard, kind)


def _ranks(keys: Numbers) -> Numbers:
    """For sorted keys: how many equal ones come before each."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def _pieces(path: Location, ranges: Numbers) -> Iterator[memoryview]:
    """These ranges of bytes, which are in order, by few reads."""
    starts, stops = ranges.T
    is_apart = (starts[1:] - stops[:-1] > GAP_BYTES) | (np.diff(starts // READ_BYTES) != 0)
    for low, high in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(ranges)]):
        data = memoryview(_read(path, int(starts[low]), int(stops[high - 1])))
        yield from (data[start:stop] for start, stop in (ranges[low:high] - starts[low]).tolist())


def _read(path: Location, start: int, stop: int) -> bytes:
    try:
        data = path.read_range(start, stop)[0] if 0 <= start < stop else b""
    except MissingFileError:
        raise damaged(path, "it is not there") from None
    if len(data) != stop - start:
        raise damaged(path, "it lacks documents that its shard should have")
    return data


def repeats_in(stored: StoredFiles) -> list[Issue]:
    """Names the files that seem to hold the same data. Ids are read only where lengths agree."""
    return _repeated_runs(stored) + _repeated_singles(stored)


def _sharing(keys: Numbers, among: NDArray[np.bool_]) -> Numbers:
    files = np.flatnonzero(among)
    _, group, sizes = np.unique(keys[files], return_inverse=True, return_counts=True)
    return files[sizes[group] > 1]


def _repeated_runs(stored: StoredFiles) -> list[Issue]:
    keys = stored.lengths[:, 0] << 32 | stored.lengths[:, 1]
    openings, pairs = stored.openings(_sharing(keys, stored.counts > 1)), []
    first_with: dict[Opening, int] = {}
    for file, opening in sorted(openings.items(), key=lambda item: -len(item[1])):
        if opening in first_with and open_alike(opening, opening):
            pairs.append(sorted([first_with[opening], file]))
        for length in range(2, len(opening) + 1):
            first_with.setdefault(opening[:length], file)
    if not pairs:
        return []
    listed = "; ".join(" and ".join(map(stored.path, pair)) for pair in sorted(pairs)[:3])
    message = (
        f"{len(pairs):,} file(s) open with the same documents as another, so the same data seems to be "
        f"there twice: {listed}. Leave one of each pair out, with --from or --pattern"
    )
    return [Issue(Code.SAME_DATA, "warning", message, len(pairs))]


def _repeated_singles(stored: StoredFiles) -> list[Issue]:
    """Some equal files are usual, as licences are. Where half the texts are repeated, a folder was copied."""
    lengths = stored.lengths[:, 0]
    files = np.flatnonzero(stored.counts == 1)
    files = files[np.argsort(lengths[files] * 40503 % 65521, kind="stable")]  # copies stay near each other
    sample = files[np.cumsum(lengths[files]) <= MOST_SINGLE_TOKENS][:MOST_SINGLES]
    compared = _sharing(lengths, np.isin(np.arange(len(lengths)), sample))
    by_text = defaultdict(list)
    for file, opening in stored.openings(compared).items():
        by_text[opening].append(file)
    if not (groups := [group for group in by_text.values() if len(group) > 1]):
        return []
    count = sum(map(len, groups)) - len(groups)
    is_copy = len(groups) > 1 and 2 * len(groups) >= len(sample) - count
    message = (
        f"{'at least ' * (len(sample) < len(files))}{count:,} file(s) of one document have the same text as "
        f"another, such as {' and '.join(map(stored.path, groups[0][:2]))}"
    )
    message += ". If a folder is there twice, leave one out, with --from or --pattern" * is_copy
    return [Issue(Code.SAME_DATA, "warning" if is_copy else "info", message, count)]
