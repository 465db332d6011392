"""`verify`: whether every file that mix.json and meta.json lead to is whole."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tokbin.corpus.remove import has_lost_its_meta
from tokbin.errors import Code, ConfigError, FormatError, IntegrityError, Issue
from tokbin.format import names
from tokbin.format.inventory import fault_in, sources_at
from tokbin.format.manifest import read_manifest
from tokbin.format.meta import PublishedBuild, read_meta
from tokbin.format.mix import read_mix
from tokbin.format.plan import StoredFile, read_plan
from tokbin.packs.archives import is_pack, open_archive
from tokbin.packs.chain import Chain, depth_in_chain
from tokbin.packs.contents import MANIFEST, version_of
from tokbin.packs.old_pack import OldPack
from tokbin.packs.supply import PackSupply
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, concurrently, locate
from tokbin.storage.base import width_for


def verify_source(path: PathLike, *, observer: Observer | None = None) -> VerifyReport:
    """Of a source, a corpus or a pack. Damage goes into the report, and is not raised."""
    location = locate(path)
    if is_pack(location):
        return verify_pack(location, observer)
    check, sources = Check(Reporter(observer)), sources_at(location)
    mixed = _sources_in_mix(location, check) if sources != [location] else set()
    for name in sorted(mixed - {source.name for source in sources}):
        check.problems.append(Problem(str(location / name), "mix.json names it, but it is not there"))
    for source in sources:
        try:
            check.add_source(source)
        except FormatError as error:
            if error.code == Code.UNFINISHED_SOURCE and has_lost_its_meta(source):
                check.problems.append(Problem(str(source / names.META), "it is not there"))
                continue
            if sources == [location] or error.code != Code.UNFINISHED_SOURCE:
                raise
            if source.name in mixed:
                check.problems.append(
                    Problem(str(source / names.META), "mix.json names this source, but it is unfinished")
                )
            else:
                check.reporter.note(Issue(error.code, "warning", f"{error.what}, and was not checked"))
    n_bytes = check.hash_files()
    return VerifyReport(
        location.public, len(check.files) + check.n_records, n_bytes, sorted(check.problems, key=str)
    )


def _sources_in_mix(corpus: Location, check: Check) -> set[str]:
    try:
        weights = read_mix(corpus) if (corpus / names.MIX).stat() else {}
    except ConfigError as error:
        check.problems.append(Problem(str(corpus / names.MIX), error.why))
        return set()
    return {name for name, weight in weights.items() if weight}


@dataclass(frozen=True)
class Problem:
    file: str
    why: str


@dataclass
class VerifyReport:
    path: Path | str
    n_files: int
    n_bytes_checked: int
    problems: list[Problem]
    ok: bool = field(init=False)

    def __post_init__(self) -> None:
        self.ok = not self.problems

    def raise_if_damaged(self) -> None:
        if self.problems:
            first, others = self.problems[0], len(self.problems) - 1
            raise IntegrityError(
                Code.DAMAGED_FILE,
                f"{first.file} is damaged or missing" + (f", and {others:,} more" if others else ""),
                first.why,
                "copy it again; or, where the inputs are, run: tokbin build SOURCE --repair",
            )


T = TypeVar("T")


class Check:
    """Goes on past damage, so that one run names all of it."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.problems: list[Problem] = []
        self.files: dict[Location, StoredFile] = {}
        self.n_records = 0  # meta.json, plans and manifests, which are checked as they are read

    def add_source(self, source: Location) -> None:
        self.n_records += 1
        meta = self._read(source / names.META, lambda: read_meta(source))
        for build in meta.builds if meta else ():
            self.add_build(source, build)

    def add_build(self, source: Location, build: PublishedBuild) -> None:
        folder = source / build.name

        def files_of(index: int) -> dict[str, StoredFile]:
            path = folder / names.manifest_file(build.shards[index])
            return self._read(path, lambda: read_manifest(source, build, index).files) or {}

        tokenizer = self._read(folder / names.PLAN, lambda: read_plan(source, build).tokenizer_files) or {}
        for files in (tokenizer, *concurrently(files_of, range(len(build.shards)))):
            self.files |= {folder / name: file for name, file in files.items()}
        self.n_records += len(build.shards) + 1

    def hash_files(self) -> int:
        total, done = sum(file.size for file in self.files.values()), 0
        lock, stop = threading.Lock(), threading.Event()

        def advance(n_bytes: int) -> bool:
            nonlocal done
            with lock:
                done += n_bytes
                self.reporter.advance(done, total)
            return not stop.is_set()

        def check(path: Location) -> None:
            if why := fault_in(path, self.files[path], advance):
                self.problems.append(Problem(str(path), why))

        largest_first = sorted(self.files, key=lambda path: -self.files[path].size)
        concurrently(check, largest_first, width_for(next(iter(self.files), None)), on_failure=stop.set)
        return done

    def _read(self, path: Location, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except IntegrityError as error:
            self.problems.append(Problem(str(path), error.why))
            return None


def verify_pack(location: Location, observer: Observer | None = None) -> VerifyReport:
    """Goes on after a damaged shard, but not after a damaged record or a break in a tar."""
    reporter, problems, n_files, n_bytes = Reporter(observer), [], 0, 0
    try:
        with open_archive(location) as archive:
            if version_of(archive.manifest, f"{location}/{MANIFEST}") == 1:
                chain, files = None, OldPack(archive).files(reporter)
            else:
                supply = PackSupply(archive, location)
                chain, files = Chain(supply.contents, supply.label), supply.files(reporter)
            for path, pieces in files:
                n_files += 1
                if chain:
                    chain.admit(path)
                if chain and depth_in_chain(path) < 2:
                    chain.follow(path, record := b"".join(pieces))
                    n_bytes += len(record)
                    continue
                try:
                    n_bytes += sum(map(len, pieces))
                except IntegrityError as error:
                    problems.append(_problem(error))
    except IntegrityError as error:
        problems.append(_problem(error))
    return VerifyReport(location.public, n_files, n_bytes, list(dict.fromkeys(problems)))


def _problem(error: IntegrityError) -> Problem:
    return Problem(error.what.rpartition(" is damaged")[0], error.why)
