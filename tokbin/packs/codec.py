"""Compressing one piece, and getting it back without trusting it."""

from __future__ import annotations

import io
import lzma
import struct
import zlib

from tokbin.errors import bad_argument
from tokbin.packs.contents import damaged_pack
from tokbin.zstd import zstd

DEFAULT_METHOD, DEFAULT_LEVEL = "zstd", 3
LEVELS = {"zstd": range(1, 23), "lzma": range(10)}
STREAM_ERRORS = (zstd.ZstdError, lzma.LZMAError, EOFError)

_MOST_LZMA_MEMORY = 128 << 20  # level 9 needs 65 MiB


def choose(method: str | None, level: int | None) -> tuple[str, int]:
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
    frame = memoryview(stored)
    if method == "zstd":
        frame, trailer = frame[:-12], frame[-12:]
        if trailer != _trailer(frame):
            raise damaged_pack(where, "its bytes do not match its checksum")
    decoder = (
        zstd.ZstdDecompressor() if method == "zstd" else lzma.LZMADecompressor(memlimit=_MOST_LZMA_MEMORY)
    )
    try:
        data = decoder.decompress(frame, size + 1)
    except STREAM_ERRORS as error:
        raise damaged_pack(where, f"it cannot be decompressed: {error}") from None
    if len(data) > size:
        raise damaged_pack(where, f"it inflates past its stated {size:,} bytes")
    if len(data) < size or not decoder.eof or decoder.unused_data:
        raise damaged_pack(where, f"it is not one whole stream of {size:,} bytes")
    return data


def open_stream(file: io.BufferedReader, method: str) -> io.BufferedIOBase:
    return zstd.ZstdFile(file) if method == "zstd" else lzma.LZMAFile(file)


def _trailer(frame: bytes | memoryview) -> bytes:
    """A skippable frame with a CRC-32. Unlike xz, zstd has header bits that no check of its own covers."""
    return struct.pack("<III", 0x184D2A50, 4, zlib.crc32(frame))
