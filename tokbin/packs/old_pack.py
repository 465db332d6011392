"""Reading a pack of tokbin 0.1.0, in which each file is one compressed stream."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokbin.format import records
from tokbin.format.inventory import is_plain_name
from tokbin.format.records import require
from tokbin.packs import codec
from tokbin.packs.archives import Archive, Read
from tokbin.packs.contents import MANIFEST, PIECE_BYTES, SUFFIXES, damaged_pack, stays_inside
from tokbin.progress import Reporter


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
        require(self.method in SUFFIXES, f"{self.method} is no known compression")


class OldPack:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.contents = records.parse(OldContents, archive.manifest, f"{archive.label}/{MANIFEST}")
        self.sha256 = records.sha256(archive.manifest)
        self.n_bytes = sum(file.n_bytes for file in self.contents.files)

    def files(self, reporter: Reporter) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each file's bytes, which end with an error unless they are the recorded ones."""
        by_member, done = {file.stored: file for file in self.contents.files}, 0
        for member, read in self._archive.streams(list(by_member)):
            file = by_member[member]
            yield file.path, self._inflate(file, _HashedStream(read))
            reporter.advance(done := done + file.n_bytes, self.n_bytes)

    def _inflate(self, file: OldFile, stored: _HashedStream) -> Iterator[bytes]:
        where, digest, room = f"{self._archive.label}/{file.stored}", hashlib.sha256(), file.n_bytes
        try:
            with codec.open_stream(io.BufferedReader(stored), self.contents.method) as stream:
                while data := stream.read(min(PIECE_BYTES, room + 1)):
                    if (room := room - len(data)) < 0:
                        raise damaged_pack(where, f"it inflates past its stated {file.n_bytes:,} bytes")
                    digest.update(data)
                    yield data
        except codec.STREAM_ERRORS as error:
            raise damaged_pack(where, f"it cannot be decompressed: {error}") from None
        if (digest.hexdigest(), stored.digest.hexdigest()) != (file.sha256, file.stored_sha256):
            raise damaged_pack(where, "its SHA-256 is not the one recorded")


class _HashedStream(io.RawIOBase):
    def __init__(self, read: Read) -> None:
        self._read, self.digest = read, hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.digest.update(data := self._read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)
