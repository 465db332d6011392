"""Which documents go to the valid split. The rule is part of the format, since an append follows it too."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from isal.isal_zlib import crc32  # zlib's values, ten times as fast
from numpy.typing import NDArray

from tokbin.native.strings import Strings


def held_out(texts: Strings, fraction: float) -> NDArray[np.bool_]:
    """By the text alone, so that copies of a document never lie on both sides."""
    data = texts.data.data
    hashes = np.fromiter(
        (crc32(data[start:stop]) for start, stop in pairwise(texts.offsets.tolist())), np.int64
    )
    return hashes < int(fraction * 2**32)
