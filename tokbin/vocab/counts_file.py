"""A unit's counts, stored. The unit's manifest has the file's SHA-256.

One zstd frame that holds the magic, then little-endian and 64 bits wide: the number of pieces, each one's
count and each one's length; then their bytes.
"""

from __future__ import annotations

import numpy as np

from tokbin.format import records
from tokbin.native.strings import Strings
from tokbin.native.training import Counts
from tokbin.zstd import zstd

MAGIC = b"tbcount1"


def name_of(shard: str) -> str:
    return f"{shard}.counts"


def dump(pieces: Strings, counts: Counts) -> bytes:
    head = MAGIC + len(pieces).to_bytes(8, "little")
    columns = [counts.astype("<u8").data, pieces.lengths.astype("<u8").data, pieces.joined.data]
    return zstd.compress(b"".join([head, *columns]), 1)


def parse(stored: bytes) -> tuple[Strings, Counts]:
    """Raises ValueError."""
    try:
        data = zstd.decompress(stored)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from None
    n_pieces = int.from_bytes(data[8:16], "little")
    records.require(data.startswith(MAGIC) and 16 + 16 * n_pieces <= len(data), "it has no valid header")
    counts, lengths = np.frombuffer(data, "<u8", 2 * n_pieces, 16).reshape(2, n_pieces)
    joined = np.frombuffer(data, np.uint8, offset=16 + 16 * n_pieces)
    records.require(
        lengths.max(initial=0) <= len(joined) == lengths.sum(), "its pieces' lengths do not add up"
    )
    return Strings(joined, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])), counts
