"""Comparing the kernel's ids with those of `tokenizers`, and what follows if they differ."""

from __future__ import annotations

from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from tokbin.errors import Code, CompatibilityError, DataError, Issue
from tokbin.format.meta import Vocabulary
from tokbin.native.strings import Strings
from tokbin.tokenizer import reference

if TYPE_CHECKING:
    from tokbin.tokenizer.loaded import Encoder

# 1.x itself departs from 0.23, which defines the ids, on some rare characters.
IS_BINDING = not reference.IS_1X

_WAY_OUT = '--engine tokenizers (in Python, engine="tokenizers")'


def ids_of_each(encoder: Encoder, texts: Strings) -> list[list[int]]:
    ids, ends = encoder.encode(texts.data, texts.offsets)
    return [ids[start:stop].tolist() for start, stop in pairwise([0, *ends])]


def difference(library: reference.Reference, vocabulary: Vocabulary, text: str, ids: list[int]) -> str | None:
    """Says how the kernel's ids for a text, BOS and EOS included, depart from the library's, if they do."""
    try:
        framed = [vocabulary.bos_id, *library.encode_one(text), vocabulary.eos_id]
    except DataError as error:
        return f"tokenizers {reference.VERSION} cannot encode {text[:60]!r}: {error.why}"
    expected = [token for token in framed if token is not None]
    if ids == expected:
        return None
    first = next(at for at, (one, other) in enumerate(zip_longest(ids, expected)) if one != other)
    near = slice(max(first - 1, 0), first + 4)
    return (
        f"for {library.decode(expected[near])!r} the kernel gives {ids[near]}, "
        f"and tokenizers {reference.VERSION} gives {expected[near]}"
    )


def error(document: str, why: str) -> CompatibilityError:
    what = f"the kernel and tokenizers disagree on {document}; nothing was published"
    fix = f"run it again with {_WAY_OUT}, and report this as a bug in tokbin"
    return CompatibilityError(Code.ENGINES_DISAGREE, what, why, fix)


def warning(document: str, why: str) -> Issue:
    message = (
        f"the kernel and tokenizers disagree on {document}: {why}. The kernel follows tokenizers 0.23, from "
        "which 1.x differs on rare characters. Install 0.23 to see which is right, or take the ids of 1.x "
        f"with {_WAY_OUT}; a finished split also needs --overwrite"
    )
    return Issue(Code.ENGINES_DISAGREE, "warning", message)
