"""Added tokens, as the reference matches them: some before the normalizer, the others after it."""

import unicodedata
from collections import Counter
from typing import Any

from tokbin.native.pipeline import NO_ID, AddedToken, Stage
from tokbin.tokenizer.recognition.declined import Declined, check_keys
from tokbin.tokenizer.recognition.steps import SPACE_MARK

_FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")
_MOST_BYTES = 256 << 10  # bounds the trie
_LONGEST = 1024  # bounds the work at each place in a text

Entry = dict[str, Any]


def added_tokens(
    entries: Any, vocab: dict[str, int], normalizer: Stage, *, parse_special: bool
) -> tuple[tuple[AddedToken, ...], tuple[AddedToken, ...]]:
    _check_entries(entries)
    entries = [entry for entry in entries if entry["content"]]
    ids = _ids(entries, vocab)
    stages = []
    for is_normalized in (False, True):
        chosen = [entry for entry in entries if entry["normalized"] == is_normalized]
        if not parse_special and all(entry["special"] for entry in chosen):
            chosen = []
        stage = normalizer if is_normalized else Stage()
        stages.append(tuple(_token(entry, ids, stage, parse_special) for entry in chosen))
        _check_together(stages[-1])
    if any(stages) and (len(set(ids.values())) < len(entries) or max(ids.values()) >= NO_ID):
        raise Declined("its added tokens repeat, or have ids out of range")
    return stages[0], stages[1]


def _check_entries(entries: Any) -> None:
    if not isinstance(entries, list):
        raise Declined("its added tokens are malformed")
    for entry in entries:
        check_keys(entry, {"id", "content", *_FLAGS}, "added token")
        if not isinstance(entry.get("content"), str) or {type(entry.get(flag)) for flag in _FLAGS} != {bool}:
            raise Declined("its added tokens are malformed")


def _ids(entries: list[Entry], vocab: dict[str, int]) -> dict[str, int]:
    """The reference ignores the ids in the file, and numbers new tokens on from the vocabulary's size."""
    new = dict.fromkeys(entry["content"] for entry in entries if entry["content"] not in vocab)
    known = {entry["content"]: vocab[entry["content"]] for entry in entries if entry["content"] in vocab}
    return known | {content: number for number, content in enumerate(new, len(vocab))}


def _token(entry: Entry, ids: dict[str, int], normalizer: Stage, parse_special: bool) -> AddedToken:
    text, is_plain_text = entry["content"], entry["special"] and not parse_special
    strips = (entry["lstrip"] or entry["rstrip"]) and not is_plain_text
    if entry["single_word"] and not is_plain_text:
        raise Declined(f"its added token {text!r} sets single_word")
    if normalizer.rewrite == "nfc" and not unicodedata.is_normalized("NFC", text):
        raise Declined(f"its added token {text!r} is not in NFC")
    if normalizer.rewrite == "spaces":
        if strips:
            raise Declined(f"its added token {text!r} strips white space after the normalizer")
        text = (" " if normalizer.prefix == "always" else "") + text.replace(SPACE_MARK, " ")
    return AddedToken(text, ids[entry["content"]], is_plain_text, entry["lstrip"], entry["rstrip"])


def _check_together(tokens: tuple[AddedToken, ...]) -> None:
    try:
        sizes = [len(token.text.encode()) for token in tokens]
    except UnicodeEncodeError:
        raise Declined("its added tokens are malformed") from None
    if sum(sizes) > _MOST_BYTES or max(sizes, default=0) > _LONGEST:
        raise Declined("its added tokens are too many or too long")
    for text, count in Counter(token.text for token in tokens).items():
        if count > 1:
            raise Declined(f"it has the added token {text!r} twice")
    # The reference would then give the same text to two tokens.
    strips_after = any(token.takes_white_after and not token.is_plain_text for token in tokens)
    if strips_after and any(token.text[0].isspace() for token in tokens):
        raise Declined("one added token strips white space that another starts with")
