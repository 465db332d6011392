"""Checking the kernel against `tokenizers` on excerpts of the documents that a build encodes.

Workers only take samples. The driver judges them, as it has the library loaded already, which would cost each
worker up to a second and 200 MB.
"""

from __future__ import annotations

import numpy as np

from tokbin.format.manifest import Cursor
from tokbin.format.run_files import Disagreement
from tokbin.inputs.batch import Batch
from tokbin.native.strings import Strings
from tokbin.storage import Location
from tokbin.tokenizer import agreement
from tokbin.tokenizer.loaded import Encoder, LoadedTokenizer
from tokbin.write.task import Sample

# tokenizers 0.23 takes as long over an excerpt as a worker over 100 KB. The gaps between excerpts grow, so
# that one driver keeps up with a cluster: a unit of 32 MiB gives three, and one of 1 GiB nine.
EXCERPT_BYTES = 512
MOST_DOCUMENTS = 8  # in an excerpt
SHORTEST_GAP, LONGEST_GAP = 8 << 20, 256 << 20


class Sampler:
    """Samples one unit with the encoder that writes it, whose caches are thereby checked too."""

    def __init__(self, recipe: LoadedTokenizer, encoder: Encoder) -> None:
        self._encoder, self._is_needed = encoder, recipe.is_comparable
        self._n_bytes = self._due = 0
        self._samples: list[Sample] = []

    def see(self, batch: Batch, file: int) -> None:
        """Before the batch is encoded, since an encoder reuses its output."""
        self._n_bytes += len(batch.texts.joined)
        if not self._is_needed or self._n_bytes <= self._due:
            return
        while self._due < self._n_bytes:
            self._due += min(max(self._due, SHORTEST_GAP), LONGEST_GAP)
        first, pieces = _excerpt(batch.texts)
        for index, ids in enumerate(agreement.ids_of_each(self._encoder, pieces)):
            document = Cursor(file, int(batch.places[first + index]))
            self._samples.append(Sample(document, pieces.at(index).decode(), ids))

    def take(self) -> list[Sample]:
        samples, self._samples = self._samples, []
        return samples


def _excerpt(texts: Strings) -> tuple[int, Strings]:
    """The index of the first document that it touches, and its piece of each.

    It comes from the middle, as the start of a file is often a licence or some other boilerplate.
    """
    begin, end = int(texts.offsets[0]), int(texts.offsets[-1])
    start = _character_start(texts, max((begin + end - EXCERPT_BYTES) // 2, begin))
    stop = _character_start(texts, start + EXCERPT_BYTES) if start + EXCERPT_BYTES < end else end
    first = int(np.searchsorted(texts.offsets, start, "right")) - 1
    last = min(int(np.searchsorted(texts.offsets, stop)), first + MOST_DOCUMENTS)
    return first, Strings(texts.data, texts.offsets[first : last + 1].clip(start, stop))


def _character_start(texts: Strings, at: int) -> int:
    while texts.data[at] & 0xC0 == 0x80:
        at -= 1
    return at


class KernelDisagrees(Exception):
    def __init__(self, found: Disagreement) -> None:
        self.found = found


class SpotCheck:
    """Judges a build's samples. The first disagreement is stored with the build, and holds for later runs."""

    def __init__(self, recipe: LoadedTokenizer, build: Location) -> None:
        self._recipe, self._build = recipe, build
        self._found: Disagreement | None = None

    def recall(self) -> Disagreement | None:
        """What any driver of this build has found. Raises KernelDisagrees if that is binding."""
        self._found = Disagreement.read(self._build) or self._found
        if self._found and self._found.is_binding:
            raise KernelDisagrees(self._found)
        return self._found

    def judge(self, unit: int, samples: list[Sample]) -> None:
        for document, text, ids in samples:
            if self._found and not agreement.IS_BINDING:
                return  # one warning is enough
            if why := self._recipe.difference(text, ids):
                self._found = Disagreement(unit, document, why, agreement.IS_BINDING)
                self._found.write(self._build)
                self.recall()
