"""Hugging Face `tokenizers`, with the two APIs of its 0.x and 1.x releases behind one."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokbin.cpus import free_memory
from tokbin.errors import Code, CompatibilityError, DataError, needs_extra, out_of_memory
from tokbin.native import Bytes, Ids, Offsets
from tokbin.tokenizer import pruned
from tokbin.tokenizer.files import unusable

with needs_extra("build", "tokenizing"):
    import tokenizers

VERSION: str = tokenizers.__version__
IS_1X = hasattr(tokenizers.Tokenizer, "compile")

MOST_CHARACTERS = 1 << 20  # handed to the library at once, but for a single longer text
# The memory that encoding takes, as measured with byte-level BPE.
BYTES_A_BYTE, BYTES_A_TOKEN = (12, 10) if IS_1X else (84, 136)
_N_SAMPLES, _SAMPLE_CHARACTERS = 16, 1024
_one_long_text = threading.Lock()


class LibraryFailure(Exception):
    pass


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        raise LibraryFailure(str(error)) from None


@contextmanager
def _encoding() -> Iterator[None]:
    try:
        with _failures():
            yield
    except LibraryFailure as error:
        what, fix = f"tokenizers {VERSION} failed on a document", "use a tokenizer that covers the text"
        raise DataError(Code.ENCODING_FAILED, what, str(error), fix) from None


def use_one_thread() -> None:
    """For a process that has been given one CPU."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if IS_1X:
        tokenizers.set_max_threads(1)


def editable(data: bytes) -> Any:
    """The library's own object, less the truncation and padding that were saved with it."""
    spec = json.loads(data) | {"truncation": None, "padding": None}
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


class Reference:
    """Encodes with no truncation, padding or template. Threads may share one.

    Pruned BPE runs as the plain BPE of all its merges, whose internal tokens are expanded afterwards.
    """

    def __init__(self, data: bytes, name: str, *, parse_special: bool) -> None:
        self._options: dict[str, Any] = {"add_special_tokens": False}
        if IS_1X:
            self._options |= {"encode_special_tokens": not parse_special, "padding": None, "truncation": None}
        try:
            with _failures():
                text = data.decode()
                spec = json.loads(text) if f'"{pruned.TYPE}"' in text else {}
                self._unpruned = pruned.unpruned(spec) if pruned.is_pruned(spec) else None
                self._tokenizer = tokenizers.Tokenizer.from_str(
                    json.dumps(self._unpruned.spec) if self._unpruned else text
                )
                if IS_1X:
                    self._tokenizer = self._tokenizer.compile()
                else:
                    self._tokenizer.no_truncation()
                    self._tokenizer.no_padding()
                    self._tokenizer.post_processor = None  # it would trim the offsets
                    self._tokenizer.encode_special_tokens = not parse_special
        except LibraryFailure as error:
            raise unusable(name, f"tokenizers {VERSION} refuses it: {error}") from None

    def vocabulary(self, spec: dict[str, Any]) -> dict[str, int]:
        """As 0.23 gives it, in any release. `spec` is the parsed file."""
        internal = self._unpruned.expansions if self._unpruned else {}
        listed = spec["model"].get("vocab")
        added = [token["content"] for token in spec.get("added_tokens") or ()]
        if isinstance(listed, dict) and not (IS_1X or self._unpruned):
            # get_vocab would give the same in a quarter of a second, and in an order that is slow to sort.
            found = zip(added, map(self._tokenizer.token_to_id, added), strict=True)
            return listed | {token: number for token, number in found if number is not None}
        ids = self._tokenizer.get_vocab(with_added_tokens=True)
        if IS_1X and isinstance(listed, dict):
            # 1.x respells a byte-level model's tokens that have characters outside its alphabet.
            ids = listed | {token: ids[token] for token in added if token in ids}
        return (
            {token: number for token, number in ids.items() if number not in internal}
            if internal
            else dict(ids)
        )

    def encode(self, texts: list[str]) -> list[list[int]]:
        encode_batch = self._tokenizer.encode_batch if IS_1X else self._tokenizer.encode_batch_fast
        ids: list[list[int]] = []
        for run in _runs(texts):
            with self._room_for(run[0]), _encoding():
                ids += (self._visible(encoding.ids) for encoding in encode_batch(run, **self._options))
        return ids

    def encode_one(self, text: str) -> list[int]:
        """Unlike a batch, this does not start the library's pool of threads."""
        with self._room_for(text), _encoding():
            return self._visible(self._tokenizer.encode(text, **self._options).ids)

    def encode_with_offsets(self, text: str) -> tuple[list[int], NDArray[np.int64]]:
        """With each token's start and end, in characters. Not for Pruned BPE."""
        if IS_1X:
            raise CompatibilityError(
                Code.NOT_IN_LIBRARY,
                f"tokenizers {VERSION} gives no offsets",
                "without its help, tokbin finds them only where byte-level BPE leaves the text unchanged",
                "install tokenizers 0.23, or leave out offsets=True",
            )
        with self._room_for(text), _encoding():
            encoding = self._tokenizer.encode(text, **self._options)
        return encoding.ids, np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def encoder(self, dtype: DTypeLike, bos_id: int | None, eos_id: int | None) -> ReferenceEncoder:
        return ReferenceEncoder(self, dtype, bos_id, eos_id)

    @contextmanager
    def _room_for(self, text: str) -> Iterator[None]:
        """The library aborts the process when memory runs out, and cutting a text could change its ids."""
        if len(text) <= MOST_CHARACTERS:
            yield
            return
        starts = range(0, len(text), len(text) // _N_SAMPLES)
        sample = "".join(text[start : start + _SAMPLE_CHARACTERS] for start in starts)
        size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        needed = size * BYTES_A_BYTE + len(self.encode_one(sample)) * len(text) // len(sample) * BYTES_A_TOKEN
        with _one_long_text:
            if needed > (free := min(free_memory())):
                raise out_of_memory(
                    f"tokenizers {VERSION} needs about {needed // 10**6:,} MB for a document of "
                    f"{size / 10**6:,.1f} MB, and {free // 10**6:,} MB is free",
                    "split the document, use --engine native if it takes this tokenizer",
                )
            yield

    def _visible(self, ids: list[int]) -> list[int]:
        return self._unpruned.expand(ids) if self._unpruned else ids


def _runs(texts: list[str]) -> Iterator[list[str]]:
    """Of at most MOST_CHARACTERS, or of one text."""
    start = held = 0
    for index, text in enumerate(texts):
        if index > start and held + len(text) > MOST_CHARACTERS:
            yield texts[start:index]
            start, held = index, 0
        held += len(text)
    if texts:
        yield texts[start:]


class ReferenceEncoder:
    def __init__(
        self, reference: Reference, dtype: DTypeLike, bos_id: int | None, eos_id: int | None
    ) -> None:
        self._reference, self._dtype = reference, dtype
        self._before, self._after = ([] if special is None else [special] for special in (bos_id, eos_id))

    def encode(self, data: Bytes, offsets: Offsets) -> tuple[Ids, NDArray[np.int64]]:
        texts = [str(data.data[start:stop], "utf-8") for start, stop in pairwise(offsets.tolist())]
        pieces = [np.zeros(0, self._dtype)]
        lengths: list[int] = []
        for run in _runs(texts):  # as Python's numbers, ids take ten times the room
            documents = [self._before + ids + self._after for ids in self._reference.encode(run)]
            lengths += map(len, documents)
            pieces.append(np.fromiter(chain.from_iterable(documents), self._dtype))
        return np.concatenate(pieces), np.cumsum(lengths, dtype=np.int64)
