"""Cutting a unit's documents into shards, and committing each."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tokbin.format import names, records
from tokbin.format.manifest import Cursor, Manifest, Skip
from tokbin.format.settings import Settings
from tokbin.storage import Location
from tokbin.write.shard_files import Documents, OpenShard


class Committed(NamedTuple):
    manifest: Manifest
    sha256: str


class ShardWriter:
    """Where shards are cut depends on the documents alone, not on how they arrive in batches."""

    def __init__(
        self,
        build: Location,
        settings: Settings,
        unit: int,
        number: int,
        start: Cursor,
        input_hash: Callable[[Cursor], str | None] = lambda _: None,
    ) -> None:
        self._input_hash = input_hash
        self._build, self._settings, self._unit, self._number = build, settings, unit, number
        self.shard = self._open(start)

    def add(self, documents: Documents, skips: list[Skip]) -> Iterator[Committed]:
        """Gives each shard that these documents fill, once it is committed."""
        while True:
            room = self._settings.shard_size - self.shard.n_bytes
            count = int(np.searchsorted(documents.ends, -(-room // documents.ids.itemsize))) + 1
            if count > len(documents):
                self._put(documents, skips)
                return
            stop = Cursor(documents.file, int(documents.places[count - 1]) + 1)
            n_skips = bisect_left(skips, stop, key=lambda skip: Cursor(skip.file, skip.place))
            self._put(documents[:count], skips[:n_skips])
            yield self._commit(stop, last=False)
            documents, skips = documents[count:], skips[n_skips:]

    def finish(self, stop: Cursor) -> Committed:
        return self._commit(stop, last=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shard.abort()

    def _open(self, start: Cursor) -> OpenShard:
        name = names.shard_name(self._unit, self._number)
        return OpenShard(self._build, name, start, self._settings.shard_size)

    def _put(self, documents: Documents, skips: list[Skip]) -> None:
        if documents.held_out is None:
            self.shard.add(self._settings.split, documents)
        else:
            self.shard.add(self._settings.split, documents.where(~documents.held_out))
            self.shard.add(names.HOLDOUT_SPLIT, documents.where(documents.held_out))
        self.shard.log(skips)

    def _commit(self, stop: Cursor, last: bool) -> Committed:
        input_sha256 = self._input_hash(stop)
        committed = write_manifest(
            self._build, replace(self.shard.commit_files(stop, last), input_sha256=input_sha256)
        )
        self._number += 1
        self.shard = self._open(stop)
        return committed


def write_manifest(build: Location, manifest: Manifest) -> Committed:
    data = records.dump(manifest)
    (build / names.manifest_file(manifest.shard)).write(data)
    return Committed(manifest, records.sha256(data))
