"""Recognises a tokenizer's decoder, and works out the text that it gives for each token."""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any

from tokbin.native.decoder import Spellings
from tokbin.tokenizer.loaded import LoadedTokenizer

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f+][0-9A-Fa-f])>")  # Rust's parser takes a sign too
# WordPiece's cleanup sees one token at a time.
_CLEANUP = {" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m"}
_CLEANUP |= {" do not": " don't", " 's": "'s", " 've": "'ve", " 're": "'re"}


def spellings_of(loaded: LoadedTokenizer) -> Spellings | None:
    """None unless they are known to give the text that `tokenizers` gives."""
    tokens = loaded.tokens
    if len(tokens) != len(loaded.summary.ids) or _may_respell(loaded):
        return None
    match loaded.decoder:
        case {"type": "ByteLevel"}:
            return Spellings(loaded.token_bytes or {})
        case None:
            return Spellings(_utf8({id: f" {token}" for id, token in tokens.items()}), _utf8(tokens))
        case {"type": "WordPiece", "prefix": str(prefix), "cleanup": bool(cleans)}:
            later = {
                id: token[len(prefix) :] if token.startswith(prefix) else f" {token}"
                for id, token in tokens.items()
            }
            texts, firsts = (_replaced(each, _CLEANUP if cleans else {}) for each in (later, tokens))
            return Spellings(_utf8(texts), _utf8(firsts))
        case {"type": "Metaspace", "replacement": str(mark)}:
            scheme, adds = loaded.decoder.get("prepend_scheme"), loaded.decoder.get("add_prefix_space")
            is_prefixed = scheme != "never" and adds is not False
            first_texts = _utf8(_replaced(tokens, {mark: ""})) if is_prefixed else None
            return Spellings(_utf8(_replaced(tokens, {mark: " "})), first_texts)
        case {"type": "Sequence", "decoders": list(steps)}:
            return _of_steps(tokens, steps)
        case step:
            return _of_steps(tokens, [step])


def _of_steps(tokens: dict[int, str], steps: list[Any]) -> Spellings | None:
    """SentencePiece's, in this order: any Replace, ByteFallback, Fuse, Strip. Each may be left out."""
    match steps:
        case [{"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)}, *rest] if old:
            return _of_steps(_replaced(tokens, {old: new}), rest)
    texts, values = _utf8(tokens), {}
    match steps:
        case [{"type": "ByteFallback"}, *steps]:
            found = ((id, _BYTE_TOKEN.fullmatch(token)) for id, token in tokens.items())
            values = {id: bytes([int(digits[1], 16)]) for id, digits in found if digits}
    match steps:
        case [] | [{"type": "Fuse"}]:
            return Spellings(texts | values, None, values)
        case [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": int(most), "stop": 0}]:
            return Spellings(texts | values, None, values, most)
    return None


def _may_respell(loaded: LoadedTokenizer) -> bool:
    """`tokenizers` decodes an added token that is marked `normalized` as the normalizer leaves it."""
    if loaded.pipeline and loaded.token_bytes:  # NFC at most, and this spares reading the JSON
        return not unicodedata.is_normalized("NFC", "\n".join(loaded.summary.ids))
    data = loaded.files.data
    return bool(re.search(rb'"normalized"\s*:\s*true', data) and json.loads(data).get("normalizer"))


def _replaced(tokens: dict[int, str], replacements: dict[str, str]) -> dict[int, str]:
    for old, new in replacements.items():
        tokens = {id: token.replace(old, new) for id, token in tokens.items()}
    return tokens


def _utf8(tokens: dict[int, str]) -> dict[int, bytes]:
    return {id: token.encode() for id, token in tokens.items()}
