"""The BPE model: its options, and its vocabulary and merges as arrays."""

from itertools import chain, compress
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.native.pipeline import NO_ID, Model
from tokbin.tokenizer.recognition.declined import Declined, check_keys
from tokbin.tokenizer.recognition.steps import SPACE_MARK

_MERGE_LIMIT = NO_ID - 0x110000  # tokens are numbered after the characters

# The values under which each option leaves plain BPE. Leaving an option out does so too.
_PLAIN: dict[str, tuple[object, ...]] = {
    "dropout": (None, 0),
    "continuing_subword_prefix": (None, ""),
    "end_of_word_suffix": (None, ""),
}
_OPTIONS = {"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges", *_PLAIN}
IN_UTF8 = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]


def byte_alphabet() -> list[str]:
    """The character that stands for each byte in a vocabulary: itself if visible, else one from U+0100 on."""
    stand_ins = iter(range(0x100, 0x200))
    visible = {*range(0x21, 0x7F), *range(0xA1, 0x100)} - {0xAD}
    return [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]


def check_model(model: Any) -> None:
    if not isinstance(model, dict):
        raise Declined("its model is malformed")
    # Older files, GPT-2's among them, do not name the type.
    if model.get("type", "BPE" if "merges" in model else None) != "BPE":
        raise Declined(f"its model is not BPE ({model.get('type', 'it has no merges')})")
    check_keys(model, _OPTIONS, "model")
    for option, plain in _PLAIN.items():
        if model.get(option) not in plain:
            raise Declined(f"its model sets {option}")

    vocab = model.get("vocab")
    if not isinstance(vocab, dict) or set(map(type, vocab.values())) != {int}:
        raise Declined("its vocabulary is malformed")
    ids = set(vocab.values())
    if len(ids) != len(vocab):
        raise Declined("two of its tokens share an id")
    if min(ids) < 0 or max(ids) >= NO_ID:
        raise Declined(f"it has ids outside 0 to {NO_ID - 1:,}")


def byte_level_model(model: dict[str, Any]) -> Model:
    vocab, alphabet = model["vocab"], byte_alphabet()
    byte_ids = np.array([vocab.get(character, NO_ID) for character in alphabet], np.uint32)
    replaces_missing = model.get("unk_token") is not None or model.get("byte_fallback")
    if replaces_missing and (missing := np.count_nonzero(byte_ids[IN_UTF8] == NO_ID)):
        raise Declined(f"it replaces {missing} bytes that have no token, by unk_token or byte_fallback")

    tokens = [token for token in vocab if token]
    codes = np.frombuffer("".join(tokens).encode("utf-32-le", "surrogatepass"), np.uint32)
    byte_of = np.full(0x201, -1, np.int16)
    byte_of[list(map(ord, alphabet))] = range(256)
    data = byte_of[np.minimum(codes, 0x200)]
    sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
    # No text reaches a token outside the alphabet.
    usable = np.minimum.reduceat(data, np.cumsum(sizes) - sizes) >= 0 if tokens else sizes > 0
    return Model(
        data[np.repeat(usable, sizes)].astype(np.uint8),
        _offsets(sizes[usable]),
        _ids(vocab, tokens)[usable],
        _merge_rows(vocab, *_merge_sides(model.get("merges"))),
        byte_ids,
        bool(model.get("ignore_merges")),
    )


def character_model(model: dict[str, Any], *, splits_at_spaces: bool) -> Model:
    """SentencePiece's. A space stands for its U+2581, so a token with a real space is out of reach."""
    vocab = model["vocab"]
    if not model.get("byte_fallback"):
        raise Declined("its model merges characters, but has no byte_fallback")
    if model.get("ignore_merges"):
        raise Declined("its model merges characters, but sets ignore_merges")
    fallbacks = {byte: f"<0x{byte:02X}>" for byte in IN_UTF8 if byte >= 0x80 or chr(byte) not in vocab}
    spelled = {byte: chr(byte) for byte in range(0x80)} | fallbacks | {ord(" "): SPACE_MARK}
    if absent := [token for token in spelled.values() if token not in vocab]:
        raise Declined(f"its vocabulary has no {absent[0]}")

    lefts, rights = _merge_sides(model.get("merges"))
    if not set(fallbacks.values()).isdisjoint(chain(lefts, rights)):
        raise Declined("it merges the tokens that bytes fall back on")
    merges = _merge_rows(vocab, lefts, rights)
    if splits_at_spaces:  # the same as never merging across that place
        merges = merges[np.array([not right.startswith(SPACE_MARK) for right in rights], np.bool_)]

    tokens = list(compress(vocab, (token and " " not in token for token in vocab)))
    texts = [token.replace(SPACE_MARK, " ").encode(errors="surrogatepass") for token in tokens]
    return Model(
        np.frombuffer(b"".join(texts), np.uint8),
        _offsets(np.fromiter(map(len, texts), np.int64, len(texts))),
        _ids(vocab, tokens),
        merges,
        _ids(vocab, [spelled.get(byte, SPACE_MARK) for byte in range(256)]),  # the others never occur
        ignores_merges=False,
    )


def _offsets(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(sizes)])


def _ids(vocab: dict[str, int], tokens: list[str]) -> NDArray[np.uint32]:
    return np.fromiter(map(vocab.__getitem__, tokens), np.uint32, len(tokens))


def _merge_rows(vocab: dict[str, int], lefts: list[str], rights: list[str]) -> NDArray[np.uint32]:
    try:
        rows = np.stack([_ids(vocab, side) for side in (lefts, rights, list(map(add, lefts, rights)))], 1)
    except KeyError as error:
        raise Declined(f"a merge needs a token that is not in its vocabulary ({error})") from None
    pairs = rows[:, 0].astype(np.int64) * NO_ID + rows[:, 1]
    ordered = np.sort(pairs)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        rank = int((pairs == repeated[0]).argmax())
        raise Declined(f"it lists the merge of {lefts[rank]!r} and {rights[rank]!r} twice")
    return rows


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
