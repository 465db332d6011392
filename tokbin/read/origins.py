"""Tracing a document back to its input file and line."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tokbin.errors import damaged
from tokbin.format import kinds, names
from tokbin.format.manifest import Manifest, read_manifest
from tokbin.format.plan import Plan, read_checked, read_plan
from tokbin.read.shards import Shards
from tokbin.read.streams import Positions
from tokbin.storage import Location


@dataclass(frozen=True)
class Origin:
    source: str
    document: int
    id: str | None
    file: str | None
    line: int | None  # or row, or place in the iterable; from 1


class Origins:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._plan = cache(self._read_plan)
        self._runs = lru_cache(16)(self._read_runs)

    def of(self, document: int, shard: int, index: int) -> Origin:
        """`index` is the document's number within the shard."""
        build, number = self._shards.find(shard)
        plan, manifest, runs = self._plan(build.name), *self._runs(shard)
        first, file_in_unit, place = runs[runs[:, 0].searchsorted(index, "right") - 1].tolist()
        place += index - first + build.places_before[number]
        own_id = self._own_id(shard, index) if manifest.splits[self._shards.split].with_ids else None
        if not plan.files:
            return Origin(self._shards.source.name, document, own_id, None, place + 1)
        file = plan.files[plan.units[names.unit_of(manifest.shard)].first_file + file_in_unit]
        is_whole_file = kinds.is_one_document(file.name, plan.settings)
        own_id = own_id or (file.name if is_whole_file else f"{file.name}:{place}")
        return Origin(self._shards.source.name, document, own_id, plan.path_of(file), place + 1)

    def _own_id(self, shard: int, index: int) -> str | None:
        ends = _read(self._shards.path(names.ID_ENDS, shard), 8 * max(index - 1, 0), 8 * (index + 1))
        start, stop = [0, *np.frombuffer(ends, "<i8").tolist()][-2:]
        return (
            _read(self._shards.path(names.IDS, shard), start, stop).decode(errors="replace")
            if stop > start
            else None
        )

    def _read_plan(self, name: str) -> Plan:
        return read_plan(
            self._shards.source, next(build for build in self._shards.builds if build.name == name)
        )

    def _read_runs(self, shard: int) -> tuple[Manifest, Positions]:
        manifest = read_manifest(self._shards.source, *self._shards.find(shard))
        path = self._shards.path(names.ORIGINS, shard)
        stored = read_checked(path, manifest.files[path.name].sha256) if path.name in manifest.files else b""
        first_run = [0, *manifest.splits[self._shards.split].first]
        return manifest, np.concatenate([first_run, np.frombuffer(stored, "<i8")]).reshape(-1, 3)


def _read(path: Location, start: int, stop: int) -> bytes:
    data = path.read_range(start, stop)[0] if start >= 0 and path.stat() else b""
    if len(data) != stop - start:
        raise damaged(path, "it lacks a document's id")
    return data
