"""Tracing a document back to its input file and line."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tokbin.format import names
from tokbin.format.manifest import read_manifest
from tokbin.format.plan import Plan, read_checked, read_plan
from tokbin.read.shards import Shards
from tokbin.read.streams import Positions


@dataclass(frozen=True)
class Origin:
    source: str
    document: int
    id: str | None
    file: str | None
    line: int | None  # or row, from 1


class Origins:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._plan = cache(self._read_plan)
        self._runs = lru_cache(16)(self._read_runs)

    def of(self, document: int, shard: int, index: int) -> Origin:
        """`index` is the document's number within the shard."""
        build, number = self._shards.find(shard)
        plan, runs = self._plan(build.name), self._runs(shard)
        first, file_in_unit, place = runs[runs[:, 0].searchsorted(index, "right") - 1].tolist()
        place += index - first + build.places_before[number]
        file = plan.files[plan.units[names.unit_of(build.shards[number])].first_file + file_in_unit]
        return Origin(
            self._shards.source.name, document, f"{file.name}:{place}", plan.path_of(file), place + 1
        )

    def _read_plan(self, name: str) -> Plan:
        return read_plan(
            self._shards.source, next(build for build in self._shards.builds if build.name == name)
        )

    def _read_runs(self, shard: int) -> Positions:
        manifest = read_manifest(self._shards.source, *self._shards.find(shard))
        path = self._shards.path(names.ORIGINS, shard)
        stored = read_checked(path, manifest.files[path.name].sha256) if path.name in manifest.files else b""
        first_run = [0, *manifest.splits[self._shards.split].first]
        return np.concatenate([first_run, np.frombuffer(stored, "<i8")]).reshape(-1, 3)
