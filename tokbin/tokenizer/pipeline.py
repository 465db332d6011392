"""Decides whether the kernel gives exactly the reference's ids for a tokenizer.json, and extracts its tables.

Everything is checked against a list of what is known to be right. A setting that is unknown or malformed
declines the tokenizer, which then runs on `tokenizers`: slower, but never wrong.
"""

from dataclasses import dataclass
from itertools import chain
from operator import add, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The kernel packs two tokens and a rank into 64 bits.
_ID_LIMIT = 2**21 - 1
_MERGE_LIMIT = _ID_LIMIT - 256

# These shape decoding, offsets or templates, or are turned off by the promise of exactness.
_PARTS_WITHOUT_EFFECT = {"version", "truncation", "padding", "post_processor", "decoder"}

# The values under which each option of the model leaves plain BPE. Leaving an option out does so too.
_PLAIN_BPE: dict[str, tuple[object, ...]] = {
    "dropout": (None, 0),
    "continuing_subword_prefix": (None, ""),
    "end_of_word_suffix": (None, ""),
    "byte_fallback": (None, False),
    "ignore_merges": (None, False),
}


class Declined(Exception):
    """The kernel cannot run this tokenizer. The message says why: "it has a normalizer (NFC)"."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Byte-level BPE under GPT-2's split."""

    byte_ids: NDArray[np.uint32]  # the id of each of the 256 bytes
    merges: NDArray[np.uint32]  # rows of left id, right id and merged id, in rank order
    joinable: NDArray[np.bool_]  # [a, b]: some merge joins a token ending in byte a to one starting with b


def recognise(spec: dict[str, Any], *, parse_special: bool) -> Pipeline:
    """The kernel's form of a parsed tokenizer.json. Raises Declined unless it is sure to be exact."""
    _check_keys(
        spec, {"model", "normalizer", "pre_tokenizer", "added_tokens"} | _PARTS_WITHOUT_EFFECT, "file"
    )
    _check_model(spec.get("model"))
    if normalizers := _steps(spec.get("normalizer"), "normalizers"):
        raise Declined(f"it has a normalizer ({_names(normalizers)})")
    _check_split(_steps(spec.get("pre_tokenizer"), "pretokenizers"))
    _check_added_tokens(spec.get("added_tokens", []))
    if parse_special:
        raise Declined("the kernel does not parse special tokens in text")
    return _tables(spec["model"].get("vocab"), spec["model"].get("merges"))


def _check_keys(part: Any, known: set[str], name: str) -> None:
    if not isinstance(part, dict):
        raise Declined(f"its {name} is malformed")
    if unknown := part.keys() - known:
        raise Declined(f"its {name} has an unknown setting ({min(unknown)})")


def _steps(part: Any, sequence_key: str) -> list[dict[str, Any]]:
    """The steps of a normalizer or a pre-tokenizer, with Sequences flattened."""
    if part is None:
        return []
    if not isinstance(part, dict):
        raise Declined("its pipeline is malformed")
    if part.get("type") == "Sequence" and isinstance(part.get(sequence_key), list):
        return [step for inner in part[sequence_key] for step in _steps(inner, sequence_key)]
    return [part]


def _names(steps: list[dict[str, Any]]) -> str:
    return ", ".join(str(step.get("type", "unnamed")) for step in steps) or "none"


def _check_model(model: Any) -> None:
    if not isinstance(model, dict):
        raise Declined("its model is malformed")
    # Older files, GPT-2's among them, do not name the type.
    if model.get("type", "BPE" if "merges" in model else None) != "BPE":
        raise Declined(f"its model is not BPE ({model.get('type', 'it has no merges')})")
    # The unknown token never appears, since every byte must have a token.
    _check_keys(model, {"type", "vocab", "merges", "unk_token", "fuse_unk", *_PLAIN_BPE}, "model")
    for option, plain in _PLAIN_BPE.items():
        if model.get(option) not in plain:
            raise Declined(f"its model sets {option}")


def _check_split(steps: list[dict[str, Any]]) -> None:
    if [step.get("type") for step in steps] != ["ByteLevel"]:
        raise Declined(f"its pre-tokenizer ({_names(steps)}) is not GPT-2's")
    (step,) = steps
    _check_keys(step, {"type", "add_prefix_space", "trim_offsets", "use_regex"}, "pre-tokenizer")
    if step.get("add_prefix_space") is not False:
        raise Declined("its pre-tokenizer sets add_prefix_space")
    if step.get("use_regex", True) is not True:
        raise Declined("its pre-tokenizer turns use_regex off")


def _check_added_tokens(tokens: Any) -> None:
    if not isinstance(tokens, list) or not all(isinstance(token, dict) for token in tokens):
        raise Declined("its added tokens are malformed")
    # A special token is plain text whatever its other flags, but any other is matched in the text.
    for token in tokens:
        if token.get("special") is not True:
            raise Declined(f"it has an added token that is not special ({token.get('content')!r})")


def _byte_alphabet() -> list[str]:
    """The character that stands for each byte in a vocabulary: itself if visible, else one from U+0100 on."""
    stand_ins = iter(range(0x100, 0x200))
    visible = {*range(0x21, 0x7F), *range(0xA1, 0x100)} - {0xAD}
    return [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]


def _tables(vocab: Any, merges: Any) -> Pipeline:
    _check_vocab(vocab)
    alphabet = _byte_alphabet()
    if missing := sum(character not in vocab for character in alphabet):
        raise Declined(f"its vocabulary has no token for {missing} of the 256 bytes")

    lefts, rights = _merge_sides(merges)
    rows = np.empty((len(lefts), 3), np.uint32)
    try:
        for column, tokens in enumerate((lefts, rights, map(add, lefts, rights))):
            rows[:, column] = np.fromiter(map(vocab.__getitem__, tokens), np.uint32, len(rows))
    except KeyError as error:
        raise Declined(f"a merge needs a token that is not in its vocabulary ({error})") from None
    pairs = np.sort(rows[:, 0].astype(np.int64) * _ID_LIMIT + rows[:, 1])
    if (pairs[1:] == pairs[:-1]).any():
        raise Declined("it lists a merge twice")

    byte_of = {character: byte for byte, character in enumerate(alphabet)}
    joinable = np.zeros((256, 256), np.bool_)
    for last, first in set(zip(map(itemgetter(-1), lefts), map(itemgetter(0), rights), strict=True)):
        if last in byte_of and first in byte_of:  # no text reaches a token outside the alphabet
            joinable[byte_of[last], byte_of[first]] = True
    return Pipeline(np.array([vocab[character] for character in alphabet], np.uint32), rows, joinable)


def _check_vocab(vocab: Any) -> None:
    if not isinstance(vocab, dict) or set(map(type, vocab.values())) != {int}:
        raise Declined("its vocabulary is malformed")
    ids = set(vocab.values())
    if len(ids) != len(vocab):
        raise Declined("two of its tokens share an id")
    if min(ids) < 0 or max(ids) >= _ID_LIMIT:
        raise Declined(f"it has ids outside 0 to {_ID_LIMIT - 1:,}")


def _merge_sides(merges: Any) -> tuple[list[str], list[str]]:
    """The left and the right tokens of merges that are spelled all as "a b" or all as ["a", "b"]."""
    malformed = Declined("its merges are malformed")
    if not isinstance(merges, list):
        raise malformed
    if len(merges) >= _MERGE_LIMIT:
        raise Declined(f"it has more than {_MERGE_LIMIT - 1:,} merges")
    spellings = set(map(type, merges))
    # The reference takes a string that starts with "#version" for a header, and drops it.
    if spellings == {str} and all(
        line.count(" ") == 1 and not line.startswith("#version") for line in merges
    ):
        sides = " ".join(merges).split(" ")
    elif spellings <= {list} and set(map(len, merges)) <= {2}:
        sides = list(chain.from_iterable(merges))
    else:
        raise malformed
    if not set(map(type, sides)) <= {str} or "" in sides:
        raise malformed
    return sides[0::2], sides[1::2]
