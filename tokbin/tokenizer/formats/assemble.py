"""Making the tokenizer.json of a byte-level BPE from its tokens, merges, pattern and special tokens."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from tokbin.errors import Code, ConfigError, bad_argument
from tokbin.tokenizer import pruned
from tokbin.tokenizer.formats.split_patterns import BYTE_LEVEL, pre_tokenizer
from tokbin.tokenizer.recognition.model import byte_alphabet

Merge: TypeAlias = tuple[bytes, bytes]
SpecialTokens: TypeAlias = Mapping[str, int | None] | Sequence[str]

ID_LIMIT = 1 << 24  # decoders keep a table as long as the largest id
_ALPHABET = byte_alphabet()
_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def spell(token: bytes) -> str:
    return token.decode("latin-1").translate(_ALPHABET)


def byte_level_spec(
    tokens: dict[bytes, int],
    merges: list[Merge],
    pattern: str,
    special_tokens: dict[str, int],
    *,
    internal: Sequence[bytes] = (),
    ignore_merges: bool = False,
    drops_unmatched: bool = False,
) -> dict[str, Any]:
    """`internal` are Pruned BPE's tokens without an id: merges make them, and `tokens` leaves them out."""
    vocab = {spell(token): number for token, number in tokens.items() if token}
    hidden = list(map(spell, internal))
    _check_special(special_tokens, vocab, set(hidden))
    specials = dict(sorted(special_tokens.items(), key=lambda item: item[1]))
    # `tokenizers` numbers the added tokens that the model lacks on from its size, whatever the file says.
    if list(specials.values()) != list(range(len(vocab), len(vocab) + len(specials))):
        vocab |= specials
    model = {
        "type": pruned.TYPE if hidden else "BPE",
        **dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")),
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": ignore_merges,
        "vocab": dict(sorted(vocab.items(), key=lambda item: item[1])),
        "merges": [[spell(left), spell(right)] for left, right in merges],
    }
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": number, "content": text, **_FLAGS} for text, number in specials.items()],
        "normalizer": None,
        "pre_tokenizer": pre_tokenizer(pattern, drops_unmatched=drops_unmatched),
        "post_processor": None,
        "decoder": dict(BYTE_LEVEL),
        "model": model | ({"internal": hidden} if hidden else {}),
    }


def numbered(given: SpecialTokens | None, taken: Iterable[int]) -> dict[str, int]:
    """A token that is given without an id follows the largest id before it."""
    if not given:
        return {}
    if isinstance(given, str) or not isinstance(given, Mapping | Sequence):
        raise bad_argument("special_tokens", given, "a list of tokens, or a dict from token to id")
    ids, largest = {}, max(taken)
    for text, number in given.items() if isinstance(given, Mapping) else dict.fromkeys(given).items():
        if number is not None and (type(number) is not int or not 0 <= number < ID_LIMIT):
            raise bad_argument(f"the id of {text!r}", number, f"a whole number below {ID_LIMIT:,}")
        ids[text] = largest + 1 if number is None else number
        largest = max(largest, ids[text])
    return ids


def special_clash(text: str, why: str) -> ConfigError:
    what = f"{text!r} cannot be a special token"
    return ConfigError(Code.BAD_SPECIAL_TOKEN, what, why, "give it another text or id: --special TOKEN=ID")


def _check_special(special_tokens: dict[str, int], vocab: dict[str, int], hidden: set[str]) -> None:
    owners = {number: token for token, number in vocab.items()}
    for text, number in special_tokens.items():
        if not isinstance(text, str) or not text or text.encode(errors="replace").decode() != text:
            raise bad_argument("--special", text, "text that is not empty")
        if text in hidden or vocab.get(text, number) != number:
            raise special_clash(text, "an ordinary token is spelt so, and a tokenizer.json cannot hold both")
        if owners.setdefault(number, text) != text:
            raise special_clash(text, f"its id, {number}, is that of {owners[number]!r}")
