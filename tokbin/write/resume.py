"""Finding out from storage what earlier runs have done."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import count

from tokbin.errors import IntegrityError, MissingFileError
from tokbin.format import names, records
from tokbin.format.manifest import Cursor, Manifest
from tokbin.format.meta import Meta
from tokbin.format.plan import Plan, Unit, UnitPlan
from tokbin.format.run_files import LastRun
from tokbin.storage import Location, concurrently
from tokbin.write.shard_writer import Committed, write_manifest

Shards = dict[int, list[Committed]]  # by unit, each list gapless from the unit's start


def builds_now(meta: Meta | None, splits: list[str]) -> dict[str, list[str]]:
    return {split: [build.name for build in meta.builds_of(split)] if meta else [] for split in splits}


def unfinished_plans(source: Location, meta: Meta | None) -> list[Plan]:
    """The builds that could still be published, the one that ran last first."""
    published = {build.name for build in meta.builds} if meta else set()
    found = []
    for name in source.folders():
        path = source / name / names.PLAN
        if names.BUILD_PATTERN.fullmatch(name) and name not in published:
            with suppress(IntegrityError, MissingFileError):  # the same command writes such a plan anew
                plan = Plan.parse(path.read(), path)
                if plan.name == name and plan.base == builds_now(meta, list(plan.base)):
                    found.append(plan)
    return sorted(found, key=lambda plan: -LastRun.read(source / plan.name).started)


def committed_shards(build: Location) -> Shards:
    """Each unit's longest gapless run of manifests whose files have the right size."""
    sizes = {entry.name: entry.size for entry in build.walk(depth=1)}
    stems = [name.removesuffix(".json") for name in sizes if name.endswith(".json")]
    stems = [stem for stem in stems if names.SHARD_PATTERN.fullmatch(stem)]

    def load(stem: str) -> Committed | None:
        path = build / names.manifest_file(stem)
        with suppress(IntegrityError, MissingFileError):
            data = path.read()
            manifest = records.parse(Manifest, data, path)
            if manifest.shard == stem and all(
                sizes.get(name) == file.size for name, file in manifest.files.items()
            ):
                return Committed(manifest, records.sha256(data))
        return None

    whole = dict(zip(stems, concurrently(load, stems), strict=True))
    shards: Shards = defaultdict(list)
    for unit in sorted(set(map(names.unit_of, stems))):
        cursor = Cursor(0, 0)
        for number in count():
            shard = whole.get(names.shard_name(unit, number))
            if shard is None or shard.manifest.start != cursor:
                break
            shards[unit].append(shard)
            cursor = shard.manifest.stop
    return dict(shards)


def carry_over(source: Location, stopped: Plan, plan: Plan, shards: Shards) -> None:
    """Adds to shards those that a stopped build wrote for units that are the same in the new plan.

    Without this, one bad file found late would cost all the work on the others.
    """
    same_but_for_inputs = replace(plan, roots=stopped.roots, files=stopped.files)
    if not stopped.differences(same_but_for_inputs) and (stopped.engine, stopped.reader) == (
        plan.engine,
        plan.reader,
    ):
        copy_same_units(source, stopped, plan, shards)


def copy_same_units(source: Location, stopped: UnitPlan, plan: UnitPlan, shards: Shards) -> None:
    old, new = source / stopped.name, source / plan.name
    numbers = {_content(plan, unit): number for number, unit in enumerate(plan.units)}

    def copy(run: list[Committed]) -> None:
        unit = numbers.get(_content(stopped, stopped.units[names.unit_of(run[0].manifest.shard)]))
        if unit is None or unit in shards:
            return
        for number, (manifest, _) in enumerate(run):
            shard = names.shard_name(unit, number)
            files = {}
            for name, file in manifest.files.items():
                files[renamed := name.replace(manifest.shard, shard)] = file
                (new / renamed).copy_from(old / name, file.size)
            moved = replace(manifest, shard=shard, files=dict(sorted(files.items())))
            shards.setdefault(unit, []).append(write_manifest(new, moved))

    concurrently(copy, committed_shards(old).values())


def _content(plan: UnitPlan, unit: Unit) -> object:
    return (
        unit.start,
        unit.stop,
        *((plan.path_of(file), file.size, file.version) for file in plan.files_of(unit)),
    )
