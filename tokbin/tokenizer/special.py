"""Choosing the tokens that begin and end a document."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tokbin.errors import Code, ConfigError
from tokbin.tokenizer.files import TokenizerFiles

Role = Literal["bos", "eos"]

_WELL_KNOWN = {
    "eos": ("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "[EOS]", "[SEP]"),
    "bos": (
        "<|begin_of_text|>",
        "<｜begin▁of▁sentence｜>",
        "<|startoftext|>",
        "<s>",
        "<bos>",
        "[BOS]",
        "[CLS]",
    ),
}


class Special(NamedTuple):
    token: str
    id: int
    reason: str


def choose(role: Role, given: str | None, files: TokenizerFiles, vocabulary: dict[str, int]) -> Special:
    flag = f"--{role}-token"
    for token, reason in [(given, flag)] if given else _candidates(role, files, vocabulary):
        if token in vocabulary:
            return Special(token, vocabulary[token], reason)
    specials = [entry["content"] for entry in files.spec.get("added_tokens") or () if entry.get("special")]
    raise ConfigError(
        Code.NO_SPECIAL_TOKEN,
        f"{files.name} has no token {given!r}"
        if given
        else f"cannot tell the {role.upper()} of {files.name}",
        f"its special tokens are {', '.join(map(repr, specials[:20]))}"
        if specials
        else "it has no special tokens",
        f"name one with {flag}, or " + ("pass --no-eos" if role == "eos" else "leave out --bos"),
    )


def _candidates(role: Role, files: TokenizerFiles, vocabulary: dict[str, int]) -> Iterator[tuple[str, str]]:
    for file, config in files.configs.items():
        token, number = config.get(f"{role}_token"), config.get(f"{role}_token_id")
        if isinstance(token, dict):
            token = token.get("content")
        if token is None and isinstance(number, int):
            token = next((text for text, found in vocabulary.items() if found == number), None)
        if isinstance(token, str):
            yield token, file
    for token in _WELL_KNOWN[role]:
        yield token, "its well-known name"
