"""A pack's manifest.json, and the pieces that it implies."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tokbin.errors import Code, FormatError, IntegrityError
from tokbin.format import names, records
from tokbin.format.inventory import is_plain_name
from tokbin.format.meta import is_sealed, seal
from tokbin.format.plan import StoredFile
from tokbin.format.records import require

FORMAT, VERSION = "tokbin-pack", 2
MANIFEST = "manifest.json"
FOLDER_SUFFIX, TAR_SUFFIX = ".tbpack", ".tbpack.tar"
SUFFIXES = {"zstd": ".zst", "lzma": ".xz"}
PIPE = "-"

PIECE_BYTES = 4 << 20
# What a pack may ask its reader to hold in memory.
MOST_PIECE_BYTES = 64 << 20
MOST_RECORD_BYTES = 1 << 30


class Piece(NamedTuple):
    """A run of a file's bytes, compressed by itself. A tar needs each member's size before its bytes."""

    file: str
    start: int
    size: int
    member: str

    @property
    def most_stored_bytes(self) -> int:
        return self.size + self.size // 16 + 1024


@dataclass(frozen=True)
class Contents:
    name: str
    is_corpus: bool
    method: str
    level: int
    piece_bytes: int
    files: dict[str, StoredFile]  # mix.json and SOURCE/..., each after the record that names it

    def __post_init__(self) -> None:
        require(is_plain_name(self.name), "its name is not a folder's")
        require(self.method in SUFFIXES, f"{self.method} is no known compression")
        require(0 < self.piece_bytes <= MOST_PIECE_BYTES, "its pieces are of no usable size")
        for path, file in self.files.items():
            require(stays_inside(path), f"{path} leaves the target")
            require(file.size >= 0, f"{path} has a negative size")
        require(self.sources if self.is_corpus else self.sources == [self.name], "it names other sources")

    @property
    def sources(self) -> list[str]:
        parts = (path.partition("/") for path in self.files)
        return [source for source, _, rest in parts if rest == names.META]

    @property
    def n_bytes(self) -> int:
        return sum(file.size for file in self.files.values())

    def pieces(self) -> Iterator[Piece]:
        for path, (size, _) in self.files.items():
            for number, start in enumerate(range(0, max(size, 1), self.piece_bytes)):
                member = f"{path}.{number:06d}{SUFFIXES[self.method]}"
                yield Piece(path, start, min(self.piece_bytes, size - start), member)

    def to_bytes(self) -> bytes:
        return seal(records.dump({"format": FORMAT, "format_version": VERSION, **vars(self)}))


def version_of(manifest: bytes, where: str) -> int:
    """1 for a pack of tokbin 0.1.0, whose manifest has no checksum."""
    stated = {}
    with suppress(ValueError, TypeError, RecursionError):
        stated = dict(json.loads(manifest))
    version = stated.get("format_version")
    if version == 1 and "sha256" not in stated:
        return 1
    if not is_sealed(manifest):
        raise damaged_pack(where, "its content does not match the checksum in its last line")
    if version != VERSION:
        why = f"it has pack format {version}, and this release reads up to {VERSION}"
        raise FormatError(Code.NOT_A_PACK, f"{where} is in a newer format", why, "upgrade tokbin")
    return VERSION


def stays_inside(path: str) -> bool:
    return all(map(is_plain_name, path.split("/")))


def damaged_pack(where: object, why: str) -> IntegrityError:
    fix = "copy the pack again, or make it anew with: tokbin pack SOURCE --overwrite"
    return IntegrityError(Code.DAMAGED_PACK, f"{where} is damaged", why, fix)
