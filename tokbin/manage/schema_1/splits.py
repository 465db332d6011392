"""Reading the documents of an old source."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tokbin.errors import MissingFileError, damaged
from tokbin.format import names
from tokbin.format.manifest import EMPTY, Skip
from tokbin.manage.schema_1.meta import OldMeta, OldSplit
from tokbin.native.strings import Strings, to_utf8
from tokbin.storage import Location
from tokbin.write.shard_files import Documents

TOKENS_AT_ONCE = 4 << 20
_EMPTY_CODE = "TB-D203"


def read_old_file(path: Location) -> bytes:
    try:
        return path.read()
    except MissingFileError:
        raise damaged(path, "it is not there") from None


def read_split(source: Location, meta: OldMeta, name: str) -> Iterator[tuple[Documents, list[Skip]]]:
    """Checks each shard's hash on the way, so nothing may be published before this ends."""
    split = meta.splits[name]
    offsets = _offsets(source / f"{name}-offsets.npy", split)
    skips = _skips(source / f"{name}-skipped.jsonl")
    places = np.setdiff1d(np.arange(split.n_docs + len(skips)), [skip.place for skip in skips])
    own_ids = _own_ids(source / f"{name}-ids.jsonl")
    dtype = np.dtype(meta.dtype).newbyteorder("<")
    if (
        sum(shard.n_bytes for shard in split.shards) != split.n_items * dtype.itemsize
        or len(places) != split.n_docs
    ):
        raise damaged(source / names.META, f"the counts of its {name} split do not add up")

    chunks, held, first = _chunks(source, split), bytearray(), 0
    while first < split.n_docs or skips:
        stop = min(max(int(offsets.searchsorted(offsets[first] + TOKENS_AT_ONCE)), first + 1), split.n_docs)
        size = int(offsets[stop] - offsets[first]) * dtype.itemsize
        while len(held) < size:
            held += next(chunks)
        ids, held = np.frombuffer(held[:size], dtype), held[size:]
        taken = [own_id for _, own_id in zip(range(stop - first), own_ids, strict=False)]
        if len(taken) < stop - first:
            raise damaged(source / f"{name}-ids.jsonl", "it has fewer lines than there are documents")
        ends = offsets[first + 1 : stop + 1] - offsets[first]
        due = [skip for skip in skips if stop == split.n_docs or skip.place < places[stop]]
        yield Documents(ids, ends, np.zeros_like(ends), 0, places[first:stop], Strings.of(taken)), due
        first, skips = stop, skips[len(due) :]
    next(chunks, None)  # to the last shard's check


def _chunks(source: Location, split: OldSplit) -> Iterator[bytes]:
    for shard in split.shards:
        path, digest = source / shard.name, hashlib.sha256()
        if (entry := path.stat()) is None or entry.size != shard.n_bytes:
            raise damaged(path, "it is not there, or not of the size that meta.json says")
        with path.open(entry.size, entry.version) as file:
            while chunk := file.read(TOKENS_AT_ONCE):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != shard.sha256:
            raise damaged(path, "its SHA-256 is not the one recorded")


def _offsets(path: Location, split: OldSplit) -> np.ndarray:
    with suppress(ValueError, EOFError, AttributeError):
        offsets: np.ndarray = np.load(io.BytesIO(read_old_file(path))).astype(np.int64)
        fits = offsets.shape == (split.n_docs + 1,) and (offsets[0], offsets[-1]) == (0, split.n_items)
        if fits and (np.diff(offsets) >= 0).all():
            return offsets
    raise damaged(path, "it does not divide the split into its documents")


def _lines(path: Location) -> Iterator[dict[str, object]]:
    if (entry := path.stat()) is None:
        raise damaged(path, "it is not there")
    with path.open(entry.size, entry.version) as file:
        for number, line in enumerate(file, 1):
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                raise damaged(path, f"line {number} is not a JSON object") from None


def _own_ids(path: Location) -> Iterator[bytes]:
    return (to_utf8(str(line.get("id") or ""))[0] for line in _lines(path))


def _skips(path: Location) -> list[Skip]:
    skips = []
    for line in _lines(path):
        if not isinstance(place := line.get("input_index"), int):
            raise damaged(path, "a line has no input_index")
        reason = EMPTY if line.get("code") == _EMPTY_CODE else "given-up"
        skips.append(Skip(0, place, reason, f"{line.get('id')}: {line.get('reason')}"))
    return sorted(skips)
