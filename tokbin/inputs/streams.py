"""A file's bytes as a stream, decompressed by what its first bytes say and not by its name."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, cast

import numpy as np
from isal import igzip, isal_zlib

from tokbin.errors import Code, DataError
from tokbin.format import file_types
from tokbin.inputs import reader
from tokbin.inputs.reader import FETCH_AGAIN, FilePart
from tokbin.zstd import zstd

_GAP_BYTES = 2048


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, reader.BATCH_BYTES), b"")


def with_whole_crlf(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, with no cut between a CR and its LF."""
    held = b""
    for chunk in chunks:
        chunk = held + chunk
        chunk, held = (chunk[:-1], b"\r") if chunk.endswith(b"\r") else (chunk, b"")
        yield chunk
    yield held


def cut_at_gaps(lines: Any, blanks: bytes = b" \t\r") -> Iterator[tuple[slice, int]]:
    """Cuts a buffer around each long run of blank lines, which a parser would take one by one.

    Gives each piece, and for a run its number of lines. The first few of them stay with the piece before.
    """
    data, done = np.frombuffer(lines, np.uint8), 0
    if 2 * np.count_nonzero(data[::1021] <= ord(" ")) > len(data) // 1021 >= _GAP_BYTES // 1021:
        is_end = data == ord("\n")
        is_blank = is_end.copy()
        for byte in blanks:
            is_blank |= data == byte
        runs = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in runs[runs[:, 1] - runs[:, 0] >= _GAP_BYTES].tolist():
            ends = is_end[start + 64 : stop].tobytes()
            first, last = start + 65 + ends.find(1), start + 65 + ends.rfind(1)
            if first < last:
                yield slice(done, first), 0
                yield slice(first, last), int(np.count_nonzero(is_end[first:last]))
                done = last
    if done < len(data):
        yield slice(done, len(data)), 0


def stream_of(chunks: Iterator[bytes], then: BinaryIO | None = None) -> BinaryIO:
    """Reads the chunks, and then what is left of a stream."""
    return cast(BinaryIO, io.BufferedReader(_Chunks(chunks, then)))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], then: BinaryIO | None) -> None:
        self._chunks, self._then, self._left = filter(None, chunks), then, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        if not self._left and self._then:
            return cast(io.BufferedIOBase, self._then).readinto(buffer)
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count


_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bz2>BZh[1-9](1AY&SY|\x17rE8P\x90))"
)
CHUNK_BYTES = 256 << 10  # each is copied twice, which costs little while it fits the CPU's own cache
_LONGEST_MAGIC = 10
_MAGIC_STARTS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0", *(b"BZh%d1AY&SY" % n for n in range(1, 10)))
_CUT_MAGICS = {magic[:length] for magic in _MAGIC_STARTS for length in range(len(magic) + 1)}


class _Damaged(Exception):
    pass


def is_compressed(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


def may_be_compressed(head: bytes) -> bool:
    return head in _CUT_MAGICS or is_compressed(head)


@contextmanager
def decompressed(stored: BinaryIO, part: FilePart) -> Iterator[BinaryIO]:
    """The file's content: `stored` itself if it is not compressed."""
    head = stored.read(_LONGEST_MAGIC)
    if stored.seekable():
        stored.seek(0)
    else:
        stored = stream_of(iter([head]), stored)
    with damage_explained(part):
        if found := _MAGIC.match(head):
            yield _open(str(found.lastgroup), stored)
        elif head in _CUT_MAGICS and file_types.looks_compressed(part.location.name):
            raise EOFError
        else:
            yield stored


@contextmanager
def damage_explained(part: FilePart) -> Iterator[None]:
    try:
        yield
    except EOFError:
        why = "the file is truncated, probably by an unfinished download"
        raise DataError(
            Code.TRUNCATED_INPUT, f"{part.location}: the stream ends early", why, FETCH_AGAIN
        ) from None
    except (igzip.BadGzipFile, isal_zlib.error, _Damaged) as error:
        what = f"{part.location}: the compressed stream is damaged"
        raise DataError(Code.UNREADABLE_INPUT, what, str(error), FETCH_AGAIN) from None


def _open(codec: str, stored: BinaryIO) -> BinaryIO:
    if codec == "gzip":
        return cast(BinaryIO, igzip.IGzipFile(fileobj=stored, mode="rb"))
    if codec == "zstd":
        options = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` needs
        start = partial(zstd.ZstdDecompressor, options=cast("dict[int, int]", options))
        return stream_of(_members(stored, start, zstd.ZstdError))
    # On demand, since a Python may be built without them.
    if codec == "bz2":
        import bz2

        return stream_of(_members(stored, bz2.BZ2Decompressor, OSError, padding=b"\0"))
    import lzma

    return stream_of(
        _members(stored, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError, padding=b"\0")
    )


def _members(
    stored: BinaryIO, start: Callable[[], Any], failure: type[Exception], padding: bytes = b""
) -> Iterator[bytes]:
    """bz2.open and lzma.open stop without a word at a later member whose header is damaged."""
    member = None
    for data in iter(partial(stored.read, CHUNK_BYTES), b""):
        while data or (member and not member.needs_input):
            if not member and not (data := data.lstrip(padding)):
                break
            member = member or start()
            try:
                yield member.decompress(data, CHUNK_BYTES)
            except failure as error:
                raise _Damaged(error) from None
            data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise EOFError
