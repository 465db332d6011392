"""Between tiktoken's BPE, which ranks tokens, and that of a tokenizer.json, which ranks pairs.

Wherever merging makes a token, no merge has crossed its ends, so its bytes have merged just as they do alone.
Each token therefore has one merge that can ever make it, and listing those by rank is exact. Listing every
pair that spells a token, as is common, is not: it breaks tiktoken's ties in another order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise

from tokbin.tokenizer.formats.assemble import Merge

_NEVER = 1 << 62
_BYTES = [bytes([byte]) for byte in range(256)]


def merges_of(ranks: dict[bytes, int]) -> list[Merge]:
    """In the order of their ranks. A token that no merging reaches has none."""
    ordered = sorted(ranks, key=ranks.__getitem__)
    return _last_merges(ordered, lambda left, right: ranks.get(left + right, _NEVER))


def effective(merges: list[Merge]) -> list[Merge]:
    """Those that can ever apply."""
    order = {merge: rank for rank, merge in enumerate(merges)}
    tokens = {left + right for left, right in merges}
    found = _last_merges(tokens, lambda left, right: order.get((left, right), _NEVER))
    return sorted(found, key=order.__getitem__)


def unreached(tokens: Iterable[bytes], merges: list[Merge]) -> list[bytes]:
    made = {left + right for left, right in merges}
    return [token for token in tokens if len(token) > 1 and token not in made]


def _last_merges(tokens: Iterable[bytes], rank: Callable[[bytes, bytes], int]) -> list[Merge]:
    merges = []
    for token in tokens:
        parts = [_BYTES[byte] for byte in token]
        ranks = [rank(left, right) for left, right in pairwise(parts)]
        while len(parts) > 2 and (lowest := min(ranks)) != _NEVER:
            at = ranks.index(lowest)
            parts[at] += parts.pop(at + 1)
            del ranks[at]
            if at:
                ranks[at - 1] = rank(parts[at - 1], parts[at])
            if at < len(ranks):
                ranks[at] = rank(parts[at], parts[at + 1])
        if len(parts) == 2 and ranks[0] != _NEVER:
            merges.append((parts[0], parts[1]))
    return merges
