"""Making a published source's damaged shards again from its inputs."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokbin.corpus.verify import Check
from tokbin.cpus import usable_cpus
from tokbin.errors import Code, IntegrityError, needs_extra
from tokbin.format import names, records
from tokbin.format.inventory import fault_in
from tokbin.format.manifest import Manifest, read_manifest
from tokbin.format.meta import PublishedBuild, read_meta
from tokbin.format.plan import InputFile, Plan, read_plan
from tokbin.jobs.heartbeat import scratch_in
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, concurrently, locate
from tokbin.write.task import Task

with needs_extra("build", "--repair"):
    from tokbin.tokenizer.loading import load_for_build
    from tokbin.write.request import stored_tokenizer
    from tokbin.write.worker import BuildJob


@dataclass(frozen=True)
class RepairResult:
    path: Path | str
    repaired: list[str]  # the files that were damaged, and now are not


def repair_source(
    path: PathLike, tokenizer: object = None, *, workers: int | None = None, observer: Observer | None = None
) -> RepairResult:
    """A file is replaced only by one with the recorded hash. `tokenizer` mends the stored one."""
    source, repaired = locate(path), []
    for build in read_meta(source).builds:
        check = Check(Reporter(observer))
        check.add_build(source, build)
        check.hash_files()
        prefix = len(str(source / build.name)) + 1
        if damaged := sorted(problem.file[prefix:] for problem in check.problems):
            _repair(source, build, damaged, tokenizer, workers or usable_cpus())
            repaired += [f"{build.name}/{name}" for name in damaged]
    return RepairResult(source.public, repaired)


def _repair(
    source: Location, build: PublishedBuild, damaged: list[str], tokenizer: object, workers: int
) -> None:
    folder = source / build.name
    if names.PLAN in damaged:
        raise _cannot(folder / names.PLAN, "it alone says how the shards were made")
    plan = read_plan(source, build)
    for name in set(damaged) & plan.tokenizer_files.keys():
        data = load_for_build(tokenizer, plan.settings).stored_files[name] if tokenizer is not None else b""
        if records.sha256(data) != plan.tokenizer_files[name].sha256:
            raise _cannot(
                folder / name, "that needs the very tokenizer file that it was built with, by --tokenizer"
            )
        (folder / name).write(data)

    shards = {found[0] for name in damaged if (found := names.SHARD_PATTERN.search(name))}
    if shards and not plan.files:
        raise _cannot(folder / damaged[0], "its build has no input files")
    by_unit = defaultdict(list)
    for index, shard in enumerate(build.shards):
        if shard in shards:
            by_unit[names.unit_of(shard)].append(index)
    recipe = load_for_build(
        stored_tokenizer(source, plan),
        plan.settings,
        "tokenizers" if plan.engine.name == "tokenizers" else "auto",
    )
    with scratch_in(source / os.urandom(8).hex()) as scratch:
        job = BuildJob(scratch, list(map(locate, plan.roots)), plan.settings, recipe)
        concurrently(partial(_remake, source, build, plan, job), by_unit.values(), workers)


def _remake(source: Location, build: PublishedBuild, plan: Plan, job: BuildJob, indexes: list[int]) -> None:
    """In order, since a shard starts where the manifest before it stops, and that may be damaged too."""
    worker = job.worker(one_cpu=False)
    for index in indexes:
        shard, folder = build.shards[index], source / build.name
        task = Task.whole(plan, names.unit_of(shard))
        task = task._replace(files=[_as_it_is_now(plan, file) for file in task.files])
        if number := int(shard.partition("-")[2]):
            task = task._replace(shard_number=number, start=read_manifest(source, build, index - 1).stop)
        with closing(worker.run(task)) as reports:
            manifest, _ = next(report.committed for report in reports if report.committed)
        path = folder / names.manifest_file(shard)
        data = _recorded_manifest(path, manifest, build.manifest_sha256[index])
        recorded = records.parse(Manifest, data, path).files if data else {}
        remade = {name: file for name, file in recorded.items() if manifest.files.get(name) == file}
        # Another release may word the skip log otherwise, which matters only if that is what was lost.
        if not data or any(fault_in(folder / name, recorded[name]) for name in recorded.keys() - remade):
            inputs = ", ".join(map(plan.path_of, task.files[:3]))
            raise _cannot(path, f"{inputs} now gives other bytes than were recorded")
        for name, file in remade.items():
            (folder / name).copy_from(job.build / name, file.size)
        path.write(data)


def _recorded_manifest(path: Location, remade: Manifest, sha256: str) -> bytes | None:
    """The stored one if it is whole, or else the new one, with or without the key that older ones lack."""
    without_counts = {name: value for name, value in vars(remade).items() if name != "counted"}
    spellings = [path.read() if path.stat() else b"", records.dump(remade), records.dump(without_counts)]
    return next((data for data in spellings if records.sha256(data) == sha256), None)


def _as_it_is_now(plan: Plan, file: InputFile) -> InputFile:
    """A copy of an input has another version. The recorded hashes judge whether it is the same."""
    entry = locate(plan.path_of(file)).stat()
    return file._replace(version=entry.version) if entry else file


def _cannot(path: Location, why: str) -> IntegrityError:
    fix = "restore it from a copy, or remove the source and build it anew"
    return IntegrityError(Code.CANNOT_REPAIR, f"cannot make {path} again", why, fix)
