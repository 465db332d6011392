"""Finding the documents at a place in a shard, from its stored ends and in few reads."""

from __future__ import annotations

from itertools import count

import numpy as np

from tokbin.errors import damaged
from tokbin.format import names
from tokbin.read.shards import Shards
from tokbin.read.streams import Positions, Stream

PAGE = 4096  # ends read at a time


def ends_over(shards: Shards, ends: Stream, shard: int, start: int, stop: int) -> tuple[int, Positions]:
    """The document that holds token start, and the ends from its own to that of token stop - 1."""
    base, n_docs = int(ends.starts[shard]), int(shards.documents[shard])
    # The wanted end has an index from low up to high, and those ends lie between the two token counts.
    low, high, low_tokens, high_tokens = 0, n_docs, 0, int(shards.tokens[shard])
    for attempt in count():
        # A guess by proportion nearly always hits. Halving every other time bounds the worst case.
        share = 0.5 if attempt % 2 else (start - low_tokens) / max(high_tokens - low_tokens, 1)
        first = max(low, min(low + int(share * (high - low)) - PAGE // 2, high - PAGE))
        page = ends.read(base + first, min(PAGE, high - first))
        if not len(page):
            break
        if page[-1] <= start:
            low, low_tokens = first + len(page), int(page[-1])
        elif page[0] > start and first > low:
            high, high_tokens = first + 1, int(page[0])
        else:
            while page[-1] < stop and (following := first + len(page)) < n_docs:
                page = np.concatenate([page, ends.read(base + following, min(len(page), n_docs - following))])
            if page[-1] < stop:
                break
            skipped = int(page.searchsorted(start, "right"))
            return base + first + skipped, page[skipped : page.searchsorted(stop) + 1]
    raise damaged(shards.path(names.ENDS, shard), "its documents do not cover the shard")
