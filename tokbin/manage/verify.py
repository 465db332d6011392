"""Hashing every file that meta.json leads to."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tokbin.errors import Code, ConfigError, FormatError, IntegrityError, Issue, MissingFileError
from tokbin.format import names
from tokbin.format.manifest import read_manifest
from tokbin.format.meta import PublishedBuild, read_meta
from tokbin.format.mix import read_mix
from tokbin.format.plan import StoredFile, read_plan
from tokbin.manage.inventory import has_lost_its_meta, sources_at
from tokbin.manage.report import Problem, VerifyReport
from tokbin.progress import Journal, Observer
from tokbin.storage import LocalPath, Location, PathLike, concurrently, locate

T = TypeVar("T")

CHUNK_BYTES = 1 << 19  # stays in the CPU's cache between reading and hashing
REMOTE_READERS = 16


def verify_source(path: PathLike, *, observer: Observer | None = None) -> VerifyReport:
    """Of a source, a corpus or a pack. Damage goes into the report, and is not raised."""
    from tokbin.manage.packs.verify import is_pack, verify_pack

    location = locate(path)
    if is_pack(location):
        return verify_pack(location, observer)
    check, sources = Check(Journal(observer)), sources_at(location)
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
                check.journal.note(Issue(error.code, "warning", f"{error.what}, and was not checked"))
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


class Check:
    """Goes on past damage, so that one run names all of it."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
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
                self.journal.advance(done, total)
            return not stop.is_set()

        def check(path: Location) -> None:
            if why := _fault_in(path, self.files[path], advance):
                self.problems.append(Problem(str(path), why))

        is_local = all(isinstance(path, LocalPath) for path in self.files)
        largest_first = sorted(self.files, key=lambda path: -self.files[path].size)
        concurrently(
            check, largest_first, (os.cpu_count() or 1) if is_local else REMOTE_READERS, on_failure=stop.set
        )
        return done

    def _read(self, path: Location, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except IntegrityError as error:
            self.problems.append(Problem(str(path), error.why))
            return None


def _fault_in(path: Location, recorded: StoredFile, advance: Callable[[int], bool]) -> str | None:
    with suppress(MissingFileError):
        if entry := path.stat():
            if entry.size != recorded.size:
                return f"it has {entry.size:,} bytes, and should have {recorded.size:,}"
            digest, chunk = hashlib.sha256(), memoryview(bytearray(min(CHUNK_BYTES, entry.size + 1)))
            with path.open(entry.size, entry.version) as file:
                while (count := file.readinto(chunk)) and advance(count):  # type: ignore[attr-defined]
                    digest.update(chunk[:count])
            return None if digest.hexdigest() == recorded.sha256 else "its SHA-256 is not the one recorded"
    return "it is not there"
