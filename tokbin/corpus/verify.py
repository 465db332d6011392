"""Checking that a source, a corpus or a pack is whole, by the hashes in its own records."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from tokbin.corpus.inspect import Problem
from tokbin.corpus.remove import has_lost_its_meta
from tokbin.errors import Code, ConfigError, FormatError, IntegrityError, Issue, way_to_mend
from tokbin.format import names
from tokbin.format.consistency import check_build
from tokbin.format.indexes import IndexCheck, index_checks
from tokbin.format.inventory import fault_in, sources_at
from tokbin.format.manifest import ShardManifest, read_manifest
from tokbin.format.meta import Meta, PublishedBuild, read_meta
from tokbin.format.mix import read_mix
from tokbin.format.plan import StoredFile, read_plan
from tokbin.packs.archives import is_pack, open_archive
from tokbin.packs.contents import FOLDER_SUFFIX, TAR_SUFFIX, damaged_pack
from tokbin.packs.reader import reader_of
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, concurrently, locate
from tokbin.storage.base import width_for

T = TypeVar("T")


def verify_source(path: PathLike, *, observer: Observer | None = None) -> VerifyReport:
    """Read every file of a source, a corpus or a pack, and compare it with its recorded SHA-256.

    The counts in meta.json, the plans and the manifests must also agree with each other and with the files.
    Damage goes into the report and is not raised, so look at its `ok`, or call its `raise_if_damaged`.

    Args:
        path: A folder, a pack's tar, or an `s3://` address.
        observer: Called with each `Progress` and `Issue`.

    Returns:
        A `VerifyReport`.

    Raises:
        FormatError: The path is none of those, or is a source that is unfinished or in another format.

    Example:
        >>> tokbin.verify_source("corpus").ok
        True
    """
    location = locate(path)
    if is_pack(location):
        return _verify_pack(location, observer)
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


@dataclass
class VerifyReport:
    """What `verify_source` found.

    Attributes:
        path: What was verified.
        n_files: How many files were checked.
        n_bytes_checked: How many bytes were hashed.
        problems: One for each damaged or missing file, with its path as `file` and the fault as `why`.
        ok: Whether there are none.

    Example:
        >>> from pathlib import Path
        >>> min(Path("corpus/code").glob("*/*.bin")).unlink()
        >>> report = tokbin.verify_source("corpus/code")
        >>> report.ok, report.problems[0].why
        (False, 'it is not there')
        >>> report.raise_if_damaged()
        Traceback (most recent call last):
        tokbin.errors.IntegrityError: ...
    """

    path: Path | str
    n_files: int
    n_bytes_checked: int
    problems: list[Problem]
    ok: bool = field(init=False)

    def __post_init__(self) -> None:
        self.ok = not self.problems

    def raise_if_damaged(self) -> None:
        """Raise an `IntegrityError` that names the first problem, if there is one."""
        if self.problems:
            first, others = self.problems[0], len(self.problems) - 1
            raise IntegrityError(
                Code.DAMAGED_FILE,
                f"{first.file} is damaged or missing" + (f", and {others:,} more" if others else ""),
                first.why,
                self._way_to_mend(first.file),
            )

    def _way_to_mend(self, file: str) -> str:
        if str(self.path).endswith((FOLDER_SUFFIX, TAR_SUFFIX)):
            return damaged_pack(file, "").fix
        if file.endswith(names.MIX) or self.problems[0].why.startswith(names.MIX):
            return f"correct {names.MIX}, or finish the source that it names"
        return way_to_mend(file)


class Check:
    """Gathers the files that sources' records name, then hashes them.

    It goes on past damage, so that one run names all of it.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.problems: list[Problem] = []
        self.files: dict[Location, StoredFile] = {}
        self.n_records = 0  # meta.json, plans and manifests, which are checked as they are read
        self._indexes: dict[Location, dict[str, Callable[[], IndexCheck]]] = {}  # by a build's folder

    def add_source(self, source: Location) -> None:
        self.n_records += 1
        meta = self._read(source / names.META, lambda: read_meta(source))
        if meta:
            for build in meta.builds:
                self.add_build(source, build, meta)

    def add_build(self, source: Location, build: PublishedBuild, meta: Meta) -> None:
        folder = source / build.name

        def manifest_of(index: int) -> ShardManifest | None:
            path = folder / names.manifest_file(build.shards[index])
            return self._read(path, lambda: read_manifest(source, build, index))

        plan = self._read(folder / names.PLAN, lambda: read_plan(source, build))
        manifests = list(filter(None, concurrently(manifest_of, range(len(build.shards)))))
        for files in (plan.tokenizer_files if plan else {}, *(manifest.files for manifest in manifests)):
            self.files |= {folder / name: file for name, file in files.items()}
        self.n_records += len(build.shards) + 1
        if plan and len(manifests) == len(build.shards):
            try:
                check_build(source, meta, build, plan, manifests)
                self._indexes[folder] = index_checks(plan, manifests)
            except IntegrityError as error:
                self.problems.append(_problem(error))

    def hash_files(self) -> int:
        total, done = sum(file.size for file in self.files.values()), 0
        lock, stop = threading.Lock(), threading.Event()

        def take(index: IndexCheck | None, chunk: memoryview) -> bool:
            nonlocal done
            if index:
                index.update(chunk)
            with lock:
                done += len(chunk)
                self.reporter.advance(done, total)
            return not stop.is_set()

        def check(path: Location) -> None:
            start = self._indexes.get(path.parent, {}).get(path.name)
            index = start() if start else None
            if why := fault_in(path, self.files[path], partial(take, index)) or (index and index.fault):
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


def _sources_in_mix(corpus: Location, check: Check) -> set[str]:
    try:
        weights = read_mix(corpus) if (corpus / names.MIX).stat() else {}
    except ConfigError as error:
        check.problems.append(Problem(str(corpus / names.MIX), error.why))
        return set()
    return {name for name, weight in weights.items() if weight}


def _verify_pack(location: Location, observer: Observer | None) -> VerifyReport:
    """Goes on after a damaged shard, but not after a damaged record or a break in a tar."""
    reporter, problems, n_files, n_bytes = Reporter(observer), [], 0, 0
    try:
        with open_archive(location) as archive:
            for _, chunks in reader_of(archive, location).files(reporter):
                n_files += 1
                try:
                    n_bytes += sum(map(len, chunks))
                except IntegrityError as error:
                    problems.append(_problem(error))
    except IntegrityError as error:
        problems.append(_problem(error))
    return VerifyReport(location.public, n_files, n_bytes, list(dict.fromkeys(problems)))


def _problem(error: IntegrityError) -> Problem:
    return Problem(error.what.rpartition(" is damaged")[0], error.why)
