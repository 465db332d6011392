"""Pruned BPE in a tokenizer.json.

Its model has the type "PrunedBPE", and lists under "internal" the tokens that merges make and use but that
have no id. Both keep `tokenizers` from loading it, which cannot expand those tokens and would give wrong ids.
"""

from __future__ import annotations

from typing import Any, NamedTuple

TYPE = "PrunedBPE"
LONGEST_INTERNAL = 4096  # the kernel expands them recursively


class Malformed(Exception):
    pass


class Unpruned(NamedTuple):
    spec: dict[str, Any]  # plain BPE, in which the internal tokens have ids after all others
    first_internal_id: int
    expansions: dict[int, list[int]]  # the visible ids for each of those

    def expand(self, ids: list[int]) -> list[int]:
        return [part for number in ids for part in self.expansions.get(number) or (number,)]


def is_pruned(spec: dict[str, Any]) -> bool:
    return isinstance(spec.get("model"), dict) and spec["model"].get("type") == TYPE


def unpruned(spec: dict[str, Any]) -> Unpruned:
    try:
        return _unpruned(spec)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Malformed(f"its {TYPE} model is malformed ({type(error).__name__}: {error})") from None


def _unpruned(spec: dict[str, Any]) -> Unpruned:
    model = dict(spec["model"])
    internal = sorted(model.pop("internal"), key=len)
    if model.get("ignore_merges") or model.get("byte_fallback"):
        raise ValueError("it sets ignore_merges or byte_fallback")
    vocab = {entry["content"]: entry["id"] for entry in spec.get("added_tokens") or ()} | model["vocab"]
    first, visible = max(vocab.values()) + 1, len(vocab)
    vocab |= {token: number for number, token in enumerate(internal, first)}
    if len(vocab) != visible + len(internal) or max(map(len, internal), default=0) > LONGEST_INTERNAL:
        raise ValueError("an internal token is visible, listed twice or too long")

    parts: dict[str, tuple[str, str]] = {}
    for left, right in model["merges"]:
        if vocab[left + right] >= first and parts.setdefault(left + right, (left, right)) != (left, right):
            raise ValueError(f"two merges make the internal token {left + right!r}")
    expansions: dict[int, list[int]] = {}
    for token in internal:
        sides = [vocab[side] for side in parts[token]]
        expansions[vocab[token]] = [part for side in sides for part in expansions.get(side) or (side,)]
    return Unpruned({**spec, "model": {**model, "type": "BPE", "vocab": vocab}}, first, expansions)
