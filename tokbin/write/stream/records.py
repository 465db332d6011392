"""A program's documents, gathered into batches, and the running hash that lets a resume compare them."""

from __future__ import annotations

import hashlib
import numbers
from dataclasses import dataclass

import numpy as np

from tokbin.errors import Code, ConfigError
from tokbin.format.manifest import LONE_SURROGATE
from tokbin.inputs.batch import BATCH_BYTES, INVALID_UTF8, Batch, PerDocument
from tokbin.inputs.iterables import SkipDocument
from tokbin.native.strings import Strings, to_utf8

MOST_RECORDS = 1 << 15


@dataclass(frozen=True)
class Records:
    """An entry for every place, so also for those that give no document."""

    first_place: int
    texts: Strings
    ids: Strings
    given_up: dict[int, tuple[str, str]]
    counts: PerDocument

    @property
    def end(self) -> int:
        return self.first_place + len(self.texts)

    def to_batch(self) -> Batch:
        texts, invalid = self.texts.without_invalid()
        return Batch.of(
            texts,
            self.first_place,
            dict.fromkeys(invalid, INVALID_UTF8) | self.given_up,
            self.ids,
            self.counts,
        )


class Gatherer:
    def __init__(self) -> None:
        self._first_place = self._n_bytes = 0
        self._texts: list[bytes] = []
        self._ids: list[bytes] = []
        self._mended: list[int] = []
        self._given_up: dict[int, tuple[str, str]] = {}

    def add(self, document: object) -> bool:
        """Says whether the batch is now full."""
        own_id, text = None, document
        if isinstance(document, SkipDocument):
            label = f"{document.id}: " if document.id else ""
            self._given_up[len(self._texts)] = ("given-up", f"{label}{document.reason}")
            text = b""
        elif isinstance(document, tuple) and len(document) == 2:
            own_id, text = document
        if not isinstance(text, str | bytes | bytearray) or not isinstance(
            own_id, str | numbers.Integral | None
        ):
            raise ConfigError(
                Code.BAD_ARGUMENT,
                f"document {self._first_place + len(self._texts):,} is {document!r:.80}",
                "a document is a str, UTF-8 bytes, a tuple (id, text) or a SkipDocument",
                "yield its text",
            )
        data, mended = to_utf8(text) if isinstance(text, str) else (bytes(text), 0)
        self._texts.append(data)
        self._mended.append(mended)
        self._ids.append(b"" if own_id is None else to_utf8(str(own_id))[0])
        self._n_bytes += len(self._texts[-1])
        return self._n_bytes >= BATCH_BYTES or len(self._texts) >= MOST_RECORDS

    def take(self) -> Records:
        texts, ids = Strings.of(self._texts), Strings.of(self._ids)
        counts = {LONE_SURROGATE: np.array(self._mended, np.int64)}
        records = Records(self._first_place, texts, ids, self._given_up, counts)
        self._first_place, self._n_bytes = records.end, 0
        self._texts, self._ids, self._mended, self._given_up = [], [], [], {}
        return records


class RunningHash:
    """Texts, ids and their lengths are hashed apart, so that the result does not depend on the batches."""

    def __init__(self) -> None:
        self._hashes = [hashlib.sha256() for _ in range(3)]
        self._records = Gatherer().take()
        self._place = 0

    def feed(self, records: Records) -> None:
        self.up_to(self._records.end)
        self._records = records

    def up_to(self, place: int) -> str:
        """Places must not go back, nor past what was fed."""
        start, stop = (at - self._records.first_place for at in (self._place, place))
        texts, ids = self._records.texts.between(start, stop), self._records.ids.between(start, stop)
        lengths = np.column_stack([texts.lengths, ids.lengths]).astype("<i8")
        for running, array in zip(self._hashes, (texts.joined, ids.joined, lengths), strict=True):
            running.update(array.tobytes() if array is lengths else array.data)
        self._place = place
        return hashlib.sha256(b"".join(running.digest() for running in self._hashes)).hexdigest()
