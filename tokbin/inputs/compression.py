"""Decompression, chosen by a file's first bytes and not by its name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from tokbin.errors import Code, DataError
from tokbin.format import file_types
from tokbin.inputs.batch import FETCH_AGAIN, FilePart
from tokbin.inputs.streams import stream_of
from tokbin.zstd import zstd

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bz2>BZh[1-9](1AY&SY|\x17rE8P\x90))"
)
PIECE_BYTES = 256 << 10  # each is copied twice, which costs little while it fits the CPU's own cache
_LONGEST_MAGIC = 10
_MAGIC_STARTS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0", *(b"BZh%d1AY&SY" % n for n in range(1, 10)))


class _Damaged(Exception):
    pass


@contextmanager
def decompressed(stored: BinaryIO, part: FilePart) -> Iterator[BinaryIO]:
    """The file's content: `stored` itself if it is not compressed."""
    head = stored.read(_LONGEST_MAGIC)
    stored.seek(0)
    try:
        if found := _MAGIC.match(head):
            yield _open(str(found.lastgroup), stored)
        elif file_types.looks_compressed(part.location.name) and any(
            m.startswith(head) for m in _MAGIC_STARTS
        ):
            raise EOFError
        else:
            yield stored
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
    for data in iter(partial(stored.read, PIECE_BYTES), b""):
        while data or (member and not member.needs_input):
            if not member and not (data := data.lstrip(padding)):
                break
            member = member or start()
            try:
                yield member.decompress(data, PIECE_BYTES)
            except failure as error:
                raise _Damaged(error) from None
            data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise EOFError
