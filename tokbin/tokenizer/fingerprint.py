"""A hash of what decides a tokenizer's ids, and not of how its file is spelt.

It is stored in every source and compared when sources are mixed, so it must never change.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import Any

_NO_EFFECT = ("trim_offsets", "vocab", "merges")
_DEFAULTS = {"use_regex": True}


def fingerprint(spec: dict[str, Any], vocabulary: dict[str, int]) -> str:
    model = spec["model"]
    ids = sorted(vocabulary.values())
    # `tokenizers` lists tokens in random order. Between two that share an id, the file's order decides.
    listed = vocabulary if len(set(ids)) == len(ids) else _in_file_order(vocabulary, spec)
    tokens = sorted(listed, key=vocabulary.__getitem__)
    merges = model["merges"] if isinstance(model.get("merges"), list) else []  # only BPE has them checked
    parts = [
        _plain({key: value for key, value in model.items() if key != "type"}),  # old files leave the type out
        _plain(spec.get("normalizer")),
        _plain(spec.get("pre_tokenizer")),
        # A special token is plain text, so only its id matters.
        [_plain(token) for token in spec.get("added_tokens") or () if not token.get("special")],
        tokens,
        ids,
        _as_lines(merges),
        [score for _, score in model["vocab"]] if isinstance(model.get("vocab"), list) else [],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def vocabulary_in(spec: dict[str, Any]) -> dict[str, int]:
    """As the file states it, for where `tokenizers` is not installed."""
    vocab = spec["model"].get("vocab") or {}
    ids = (
        dict(vocab) if isinstance(vocab, dict) else {token: number for number, (token, _) in enumerate(vocab)}
    )
    return ids | {token["content"]: token["id"] for token in spec.get("added_tokens") or ()}


def _in_file_order(vocabulary: dict[str, int], spec: dict[str, Any]) -> dict[str, int]:
    tokens = [*vocabulary_in(spec), *sorted(vocabulary)]
    return {token: vocabulary[token] for token in tokens if token in vocabulary}


def _as_lines(merges: list[Any]) -> list[Any]:
    if set(map(type, merges)) == {list}:
        with suppress(TypeError):
            return list(map(" ".join, merges))  # the usual case, four times as fast
    return [" ".join(map(str, merge)) if isinstance(merge, list) else merge for merge in merges]


def _plain(part: Any) -> Any:
    """Without the options that are at their defaults, which one release writes and another omits."""
    if isinstance(part, list):
        return list(map(_plain, part))
    if not isinstance(part, dict):
        return part
    return {
        key: _plain(value)
        for key, value in part.items()
        if key not in _NO_EFFECT and (value or False) != _DEFAULTS.get(key, False)
    }
