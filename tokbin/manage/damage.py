"""Holding stored files to their recorded sizes and hashes."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tokbin.errors import IntegrityError, MissingFileError
from tokbin.format import names
from tokbin.format.manifest import read_manifest
from tokbin.format.meta import PublishedBuild, read_meta
from tokbin.format.plan import StoredFile, read_plan
from tokbin.manage.report import Problem
from tokbin.manage.threads import width_for
from tokbin.progress import Journal
from tokbin.storage import Location, concurrently

T = TypeVar("T")

CHUNK_BYTES = 1 << 19  # stays in the CPU's cache between reading and hashing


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


def fault_in(
    path: Location, recorded: StoredFile, advance: Callable[[int], bool] = lambda _: True
) -> str | None:
    """What is wrong with the file. `advance` hears of the bytes read, and says whether to go on."""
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
