"""A digest of a split's tokens that does not depend on where its shards or builds are cut.

The CRC-32 of two byte strings joined follows from their own CRCs and the second one's length. So each worker
takes those of its shard, and no byte is read again. A CRC is a polynomial over GF(2), here in zlib's order:
bit 31 is the constant term.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_POLYNOMIAL = 0xEDB88320
_X_TO_THE_8 = 1 << 23


class Crcs(NamedTuple):
    tokens: int  # of the ids, each as narrow as the vocabulary allows
    lengths: int  # of each document's number of tokens, as int64


def joined(parts: Iterable[tuple[Crcs | None, int, int]], width: int) -> Crcs | None:
    """Of parts that follow one another, each with its tokens and documents. None if a part has none."""
    tokens = lengths = 0
    for crcs, n_tokens, n_documents in parts:
        if crcs is None:
            return None
        tokens = _shifted(tokens, n_tokens * width) ^ crcs.tokens
        lengths = _shifted(lengths, n_documents * 8) ^ crcs.lengths
    return Crcs(tokens, lengths)


def _shifted(crc: int, n_bytes: int) -> int:
    # A byte of the count at a time, so that a few cached factors serve any count.
    for position, digit in enumerate(n_bytes.to_bytes(8, "little") if crc else ()):
        crc = _product(crc, _factor(digit << 8 * position)) if digit else crc
    return crc


@cache
def _factor(n_bytes: int) -> int:
    """x to the power of 8 * n_bytes."""
    return _product(_factor(n_bytes // 2), _factor(n_bytes - n_bytes // 2)) if n_bytes > 1 else _X_TO_THE_8


def _product(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ _POLYNOMIAL * (b & 1)
    return product
