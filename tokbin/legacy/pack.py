"""Reading and migrating a pack of tokbin 0.1.0, in which each file is one compressed stream."""

from __future__ import annotations

import hashlib
import io
import json
import lzma
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from tokbin.errors import Code, IntegrityError, Issue, TokbinError
from tokbin.format import names, records
from tokbin.format.inventory import is_plain_name, stays_inside
from tokbin.format.records import require
from tokbin.jobs.heartbeat import scratch_in
from tokbin.progress import Reporter
from tokbin.storage import Location
from tokbin.zstd import zstd

READ_BYTES = 4 << 20
_OPENERS: dict[str, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    "zstd": zstd.ZstdFile,
    "lzma": lzma.LZMAFile,
}


def is_old_pack(manifest: bytes) -> bool:
    """Its manifest has no checksum, which tells it from a later one with a damaged version."""
    with suppress(ValueError, TypeError, RecursionError):
        stated = dict(json.loads(manifest))
        return stated.get("format_version") == 1 and "sha256" not in stated
    return False


class OldPack:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.contents = records.parse(OldContents, archive.manifest, f"{archive.label}/manifest.json")
        self.n_bytes = sum(file.n_bytes for file in self.contents.files)
        self.room_needed = 2 * self.n_bytes  # the old files, and the new ones made of them

    def migrate(self, target: Location, overwrite: bool, reporter: Reporter) -> bool:
        """Extracts the source inside the target and migrates it. Says whether that changed the target."""
        from tokbin.legacy.migrate import migrate_source  # imports numpy

        before = (target / names.META).stat()
        try:
            # Named after the pack, so that the next run takes over what a killed one left.
            with scratch_in(target / records.sha256(self._archive.manifest)[:16]) as extracted:
                for path, chunks in self.files(reporter):
                    with (extracted / path).create() as file:
                        for data in chunks:
                            file.write(data)
                        file.commit()
                migrate_source(extracted, target, overwrite=overwrite)
        except TokbinError:
            if not target.folders():
                target.prune()
            raise
        message = "tokbin 0.1.0 made this pack, so its source was migrated"
        reporter.note(Issue(Code.PACK_REMARK, "info", message))
        return (target / names.META).stat() != before

    def files(self, reporter: Reporter) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each file's bytes, which end with an error unless they are the recorded ones."""
        by_member, done = {file.stored: file for file in self.contents.files}, 0
        for member, read in self._archive.streams(list(by_member)):
            file = by_member[member]
            yield file.path, self._inflate(file, _HashedStream(read))
            reporter.advance(done := done + file.n_bytes, self.n_bytes)

    def _inflate(self, file: OldFile, stored: _HashedStream) -> Iterator[bytes]:
        damaged, digest, room = self._archive.damaged, hashlib.sha256(), file.n_bytes
        try:
            with _OPENERS[self.contents.method](io.BufferedReader(stored)) as stream:
                while data := stream.read(min(READ_BYTES, room + 1)):
                    if (room := room - len(data)) < 0:
                        raise damaged(file.stored, f"it inflates past its stated {file.n_bytes:,} bytes")
                    digest.update(data)
                    yield data
        except (zstd.ZstdError, lzma.LZMAError, EOFError) as error:
            raise damaged(file.stored, f"it cannot be decompressed: {error}") from None
        if (digest.hexdigest(), stored.digest.hexdigest()) != (file.sha256, file.stored_sha256):
            raise damaged(file.stored, "its SHA-256 is not the one recorded")


@dataclass(frozen=True)
class OldFile:
    path: str
    stored: str
    n_bytes: int
    sha256: str
    stored_sha256: str

    def __post_init__(self) -> None:
        require(stays_inside(self.path) and stays_inside(self.stored), f"{self.path} leaves the target")
        require(self.n_bytes >= 0, f"{self.path} has a negative size")


@dataclass(frozen=True)
class OldContents:
    source: str
    method: str
    files: list[OldFile]

    def __post_init__(self) -> None:
        require(is_plain_name(self.source), "its source's name is not a folder's")
        require(self.method in _OPENERS, f"{self.method} is no known compression")


class Archive(Protocol):
    """The folder or tar that holds the pack, as `packs.archives` opens it."""

    label: str
    manifest: bytes

    def streams(self, names: list[str]) -> Iterator[tuple[str, Callable[[int], bytes]]]: ...

    def damaged(self, name: str, why: str) -> IntegrityError: ...


class _HashedStream(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self.digest = read, hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.digest.update(data := self._read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)
