"""What a pack consists of: manifest.json, and each file cut into chunks that are compressed one by one."""

from __future__ import annotations

import json
import lzma
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from tokbin.errors import Code, FormatError, IntegrityError, bad_argument
from tokbin.format import names, records
from tokbin.format.inventory import is_plain_name, stays_inside
from tokbin.format.meta import is_sealed, seal
from tokbin.format.plan import StoredFile
from tokbin.format.records import require
from tokbin.zstd import zstd

FORMAT, VERSION = "tokbin-pack", 2
MANIFEST = "manifest.json"
FOLDER_SUFFIX, TAR_SUFFIX = ".tbpack", ".tbpack.tar"
PIPE = "-"

DEFAULT_METHOD, DEFAULT_LEVEL = "zstd", 3
SUFFIXES = {"zstd": ".zst", "lzma": ".xz"}
LEVELS = {"zstd": range(1, 23), "lzma": range(10)}

CHUNK_BYTES = 4 << 20
# What a pack may ask its reader to hold in memory.
MOST_CHUNK_BYTES = 64 << 20
MOST_RECORD_BYTES = 1 << 30
MOST_LZMA_MEMORY = 128 << 20  # level 9 needs 65 MiB


@dataclass(frozen=True)
class Contents:
    """A pack's manifest.json."""

    name: str
    is_corpus: bool
    method: str
    level: int
    piece_bytes: int  # the size of a chunk, under its stored key
    files: dict[str, StoredFile]  # mix.json and SOURCE/..., each after the record that names it

    def __post_init__(self) -> None:
        require(is_plain_name(self.name), "its name is not a folder's")
        require(self.method in SUFFIXES, f"{self.method} is no known compression")
        require(0 < self.piece_bytes <= MOST_CHUNK_BYTES, "its chunks are of no usable size")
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

    def chunks(self) -> Iterator[Chunk]:
        for path, (size, _) in self.files.items():
            for number, start in enumerate(range(0, max(size, 1), self.piece_bytes)):
                member = f"{path}.{number:06d}{SUFFIXES[self.method]}"
                yield Chunk(path, start, min(self.piece_bytes, size - start), member)

    def to_bytes(self) -> bytes:
        fields = {
            "format": FORMAT,
            "format_version": VERSION,
            "name": self.name,
            "is_corpus": self.is_corpus,
            "method": self.method,
            "level": self.level,
            "piece_bytes": self.piece_bytes,
            "files": {path: [file.size, file.sha256] for path, file in self.files.items()},
        }
        return seal(records.dump(fields))

    @classmethod
    def parse(cls, manifest: bytes, where: str) -> Contents:
        if not is_sealed(manifest):
            raise damaged_pack(where, "its content does not match the checksum in its last line")
        version = None
        with suppress(ValueError, TypeError, RecursionError):
            version = dict(json.loads(manifest)).get("format_version")
        if version != VERSION:
            why = f"it has pack format {version}, and this release reads up to {VERSION}"
            raise FormatError(Code.NOT_A_PACK, f"{where} is in a newer format", why, "upgrade tokbin")
        try:
            return records.parse(cls, manifest, MANIFEST)
        except IntegrityError as error:
            raise damaged_pack(where, error.why) from None


class Kind(IntEnum):
    """A pack's files come in this order, so that each follows the record that has its hash."""

    ROOT = 0  # mix.json and each meta.json
    RECORD = 1  # the plans and manifests that a meta.json names
    DATA = 2  # the files that those name


def kind_of(path: str) -> Kind:
    parts = path.split("/")
    if len(parts) < 3:
        return Kind.ROOT
    is_record = parts[2] == names.PLAN or names.SHARD_PATTERN.fullmatch(parts[2].removesuffix(".json"))
    return Kind.RECORD if is_record else Kind.DATA


class Chunk(NamedTuple):
    """A run of a file's bytes, compressed by itself. A tar needs each member's size before its bytes."""

    file: str
    start: int
    size: int
    member: str

    @property
    def most_stored_bytes(self) -> int:
        return self.size + self.size // 16 + 1024


def choose_compression(method: str | None, level: int | None) -> tuple[str, int]:
    method, level = method or DEFAULT_METHOD, DEFAULT_LEVEL if level is None else level
    if method not in LEVELS:
        raise bad_argument("--method", method, " or ".join(LEVELS))
    if type(level) is not int or level not in LEVELS[method]:
        raise bad_argument("--level", level, f"from {LEVELS[method][0]} to {LEVELS[method][-1]} for {method}")
    return method, level


def compress(data: bytes, method: str, level: int) -> bytes:
    if method == "lzma":
        return lzma.compress(data, preset=level)
    frame = zstd.compress(data, level)
    return frame + _trailer(frame)


def decompress(stored: bytes, method: str, size: int, where: str) -> bytes:
    """Trusts nothing: the chunk must be one whole stream of just that size."""
    frame = memoryview(stored)
    if method == "zstd":
        frame, trailer = frame[:-12], frame[-12:]
        if trailer != _trailer(frame):
            raise damaged_pack(where, "its bytes do not match its checksum")
    decoder = (
        zstd.ZstdDecompressor() if method == "zstd" else lzma.LZMADecompressor(memlimit=MOST_LZMA_MEMORY)
    )
    try:
        data = decoder.decompress(frame, size + 1)
    except (zstd.ZstdError, lzma.LZMAError, EOFError) as error:
        raise damaged_pack(where, f"it cannot be decompressed: {error}") from None
    if len(data) > size:
        raise damaged_pack(where, f"it inflates past its stated {size:,} bytes")
    if len(data) < size or not decoder.eof or decoder.unused_data:
        raise damaged_pack(where, f"it is not one whole stream of {size:,} bytes")
    return data


def _trailer(frame: bytes | memoryview) -> bytes:
    """A skippable frame with a CRC-32. Unlike xz, zstd has header bits that no check of its own covers."""
    return struct.pack("<III", 0x184D2A50, 4, zlib.crc32(frame))


def damaged_pack(where: object, why: str) -> IntegrityError:
    fix = "copy the pack again, or make it anew with: tokbin pack SOURCE --overwrite"
    return IntegrityError(Code.DAMAGED_PACK, f"{where} is damaged", why, fix)
