"""Decompression, chosen by a file's first bytes and not by its name."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from isal import igzip, isal_zlib

from tokbin.errors import Code, DataError
from tokbin.format import kinds
from tokbin.inputs.batch import FilePart

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FETCH_AGAIN = "fetch it again, then run the same command with --overwrite; shards of other units are kept"


@contextmanager
def decompressed(stored: BinaryIO, part: FilePart) -> Iterator[BinaryIO]:
    """The file's content: `stored` itself if it is not compressed."""
    head = stored.read(4)
    stored.seek(0)
    try:
        if head.startswith(b"\x1f\x8b"):
            yield cast(BinaryIO, igzip.IGzipFile(fileobj=stored, mode="rb"))
        elif head == b"\x28\xb5\x2f\xfd" or (head[1:] == b"\x2a\x4d\x18" and head[0] >> 4 == 5):
            options = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` needs
            yield cast(BinaryIO, zstd.ZstdFile(stored, options=cast("dict[int, int]", options)))
        elif len(head) < 4 and kinds.looks_compressed(part.location.name):
            raise EOFError
        else:
            yield stored
    except EOFError:
        why = "the file is truncated, probably by an unfinished download"
        raise DataError(
            Code.TRUNCATED_INPUT, f"{part.location}: the stream ends early", why, _FETCH_AGAIN
        ) from None
    except (igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError) as error:
        what = f"{part.location}: the compressed stream is damaged"
        raise DataError(Code.UNREADABLE_INPUT, what, str(error), _FETCH_AGAIN) from None
