"""OLMo-core's arrays, which despite their suffix have no NumPy header."""

from __future__ import annotations

import csv
import gzip
import io
from collections.abc import Iterator
from itertools import repeat

import numpy as np

from tokbin.export.folder import Folder
from tokbin.export.layout import IndexedLayout
from tokbin.export.split import CHUNK_DOCUMENTS, Part


class Olmo(IndexedLayout):
    name = "olmo"
    suffixes = (".npy", ".csv.gz")

    def write_index(self, part: Part, folder: Folder, stem: str) -> None:
        folder.write(f"{stem}.csv.gz", self._gzip_members(part))

    def _gzip_members(self, part: Part) -> Iterator[bytes]:
        columns = np.concatenate([[0], part.ends[:-1]]), part.ends, part.numbers
        for first in range(0, len(part.ends), CHUNK_DOCUMENTS):
            starts, ends, numbers = (column[first : first + CHUNK_DOCUMENTS].tolist() for column in columns)
            text = io.StringIO()
            csv.writer(text).writerows(zip(starts, ends, numbers, repeat(self.source.name), numbers))
            yield gzip.compress(text.getvalue().encode(errors="replace"), compresslevel=1, mtime=0)
