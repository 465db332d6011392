"""Committing a shard, and finding out from storage which shards earlier runs have committed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from tokbin.errors import IntegrityError, MissingFileError
from tokbin.format import names, records
from tokbin.format.manifest import START, Manifest
from tokbin.storage import Location, concurrently
from tokbin.storage.base import CONCURRENT_CALLS

M = TypeVar("M", bound=Manifest)


class Committed(NamedTuple, Generic[M]):
    manifest: M
    sha256: str


Shards: TypeAlias = dict[int, list[Committed[M]]]  # by unit, each list gapless from the unit's start


def write_manifest(folder: Location, manifest: M) -> Committed[M]:
    """The files that it names must be durable already."""
    data = records.dump(manifest)
    (folder / names.manifest_file(manifest.shard)).write(data)
    return Committed(manifest, records.sha256(data))


def manifests_in(shards: Shards[M]) -> list[M]:
    return [shard.manifest for unit in sorted(shards) for shard in shards[unit]]


def committed_shards(folder: Location, kind: type[M], units: Collection[int] | None = None) -> Shards[M]:
    """Each unit's longest gapless run of manifests whose files have the right size."""
    sizes = {entry.name: entry.size for entry in folder.walk(depth=1)}
    stems = [stem for stem in _manifest_stems(sizes) if units is None or names.unit_of(stem) in units]

    def load(stem: str) -> Committed[M] | None:
        path = folder / names.manifest_file(stem)
        with suppress(IntegrityError, MissingFileError):
            data = path.read()
            manifest = records.parse(kind, data, path)
            if manifest.shard == stem and all(
                sizes.get(name) == file.size for name, file in manifest.files.items()
            ):
                return Committed(manifest, records.sha256(data))
        return None

    whole = dict(zip(stems, concurrently(load, stems), strict=True))
    shards: Shards[M] = defaultdict(list)
    for unit in sorted(set(map(names.unit_of, stems))):
        cursor = START
        for number in count():
            shard = whole.get(names.shard_name(unit, number))
            if shard is None or shard.manifest.start != cursor:
                break
            shards[unit].append(shard)
            cursor = shard.manifest.stop
    return dict(shards)


def begun_units(folder: Location) -> set[int]:
    """Those that have a manifest, by one listing."""
    return set(map(names.unit_of, _manifest_stems(entry.name for entry in folder.walk(depth=1))))


def _manifest_stems(files: Iterable[str]) -> list[str]:
    stems = (name.removesuffix(".json") for name in files if name.endswith(".json"))
    return list(filter(names.SHARD_PATTERN.fullmatch, stems))


def copy_units(
    old: Location,
    new: Location,
    kind: type[M],
    new_number: Callable[[int], int | None],
    shards: Shards[M],
    count_fit: Callable[[int, list[M]], int] = lambda _, run: len(run),
    width: int = CONCURRENT_CALLS,
) -> None:
    """Takes over what another job has committed of the units that this one has too, and adds it to shards.

    `count_fit` says how many of a unit's shards may be taken.
    """

    def copy(run: list[Committed[M]]) -> None:
        unit = new_number(names.unit_of(run[0].manifest.shard))
        if unit is None or unit in shards:
            return
        for number, (manifest, _) in enumerate(run[: count_fit(unit, [each.manifest for each in run])]):
            shard = names.shard_name(unit, number)
            files = {}
            for name, file in manifest.files.items():
                files[renamed := name.replace(manifest.shard, shard)] = file
                (new / renamed).copy_from(old / name, file.size)
            moved = replace(manifest, shard=shard, files=dict(sorted(files.items())))
            shards.setdefault(unit, []).append(write_manifest(new, moved))

    concurrently(copy, committed_shards(old, kind).values(), width)
