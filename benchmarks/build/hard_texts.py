"""Text that makes tokenizers slow or large. Each function gives about that many bytes of it, seeded."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np

from benchmarks.corpus import Part


def _drawn(first: str, last: str, n_bytes: int) -> str:
    count = n_bytes // len(first.encode())
    code_points = np.random.default_rng(0).integers(ord(first), ord(last) + 1, count, np.uint32)
    return code_points.astype("<u4").tobytes().decode("utf-32-le")


UNBROKEN: dict[str, Callable[[int], str]] = {
    "one character": lambda n_bytes: "a" * n_bytes,
    "spaces": lambda n_bytes: " " * n_bytes,
    "newlines": lambda n_bytes: "\n" * n_bytes,
    "digits": lambda n_bytes: _drawn("0", "9", n_bytes),
    "CJK": lambda n_bytes: _drawn("\u4e00", "\u9fa5", n_bytes),
    "base64": lambda n_bytes: b64encode(np.random.default_rng(0).bytes(n_bytes * 3 // 4)).decode(),
    # Marks of mixed classes on one letter, which NFC has to sort.
    "combining marks": lambda n_bytes: "a" + _drawn("\u0300", "\u033f", n_bytes),
}


def one_document(part: Part, n_bytes: int) -> str:
    """The part's documents end to end, repeated if they are too few."""
    texts, size = [], 0
    for text in cycle(part.texts()):
        texts.append(text)
        size += len(text.encode())
        if size >= n_bytes:
            break
    return "".join(texts)


def distinct_words(n_bytes: int) -> Iterator[str]:
    """Documents of random words, of twelve letters on average, so both short and long ones keep coming."""
    random, size = np.random.default_rng(0), 10_000
    for _ in range(n_bytes // size):
        letters = random.integers(ord("a"), ord("z") + 1, size, np.uint8)
        letters[random.random(size) < 1 / 13] = ord(" ")
        yield letters.tobytes().decode()
