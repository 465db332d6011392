"""What `tokenizers` gives for a short text, without the second that it takes to load a large BPE.

A merge can only make a token that is a substring of a word of the text. So the library gets the whole
pipeline, but only those tokens and the merges that make them. All of it comes from tokenizer.json, and none
from the kernel's tables.
"""

from __future__ import annotations

import json
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_OPTIONS = ("unk_token", "fuse_unk", "byte_fallback", "ignore_merges")
MOST_EXCERPTS = 200  # each takes a few milliseconds, so by then loading it all is cheaper


def outline_of(spec: dict[str, Any]) -> dict[str, Any]:
    return spec | {"model": spec["model"] | {"vocab": {}, "merges": []}}


class Merges(NamedTuple):
    """A plain BPE's merges, sorted by the id that they make."""

    outline: dict[str, Any]
    made: NDArray[np.uint32]
    ranks: NDArray[np.uint32]
    cuts: NDArray[np.uint32]  # the length of the left part
    only_added: frozenset[str]  # the added tokens that the model itself lacks
    longest: int

    @classmethod
    def of(cls, spec: dict[str, Any], ids: dict[str, int]) -> Merges | None:
        model = spec["model"]
        pairs, vocab = model.get("merges"), model.get("vocab")
        has_affix = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
        if model.get("type", "BPE") != "BPE" or has_affix or not pairs or not isinstance(vocab, dict):
            return None
        if isinstance(pairs[0], str):
            tokens: Any = (line.replace(" ", "") for line in pairs)
            cuts: Any = (line.index(" ") for line in pairs)
        else:
            tokens, cuts = map("".join, pairs), map(len, map(itemgetter(0), pairs))
        try:
            made, cuts = (np.fromiter(each, np.uint32) for each in (map(vocab.__getitem__, tokens), cuts))
        except (KeyError, ValueError):  # such as a "#version" line
            return None
        only_added = {token["content"] for token in spec.get("added_tokens") or ()}.difference(vocab)
        ranks, longest = made.argsort(kind="stable").astype(np.uint32), max(map(len, vocab))
        return cls(outline_of(spec), made[ranks], ranks, cuts[ranks], frozenset(only_added), longest)

    def making(self, tokens: dict[int, str]) -> list[tuple[str, str]]:
        """Those that make any of these, in rank order."""
        ids = np.fromiter(tokens, np.uint32)
        starts, stops = self.made.searchsorted(ids), self.made.searchsorted(ids, "right")
        counts = stops - starts
        rows = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        rows = rows[self.ranks[rows].argsort()]
        made = map(tokens.__getitem__, self.made[rows].tolist())
        return [(token[:cut], token[cut:]) for token, cut in zip(made, self.cuts[rows].tolist(), strict=True)]


class ExcerptReference:
    """For one thread. It can confirm ids; only the whole tokenizer may refute them."""

    def __init__(self, merges: Merges, ids: dict[str, int], *, parse_special: bool) -> None:
        import tokenizers

        from tokbin.tokenizer.reference import IS_1X

        self._merges, self._ids, self._n_left = merges, ids, 0 if IS_1X else MOST_EXCERPTS
        if IS_1X:  # whose models cannot be exchanged
            return
        spec, model = merges.outline, merges.outline["model"]
        added = [token["content"] for token in spec.get("added_tokens") or ()]
        # An added token keeps its id only if the model has it while the file is read.
        first = {"type": "BPE", "vocab": {token: ids[token] for token in added if token in ids}, "merges": []}
        unused = dict.fromkeys(["truncation", "padding", "post_processor"])
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec | unused | {"model": first}))
        self._tokenizer.encode_special_tokens = not parse_special
        self._bpe = partial(tokenizers.models.BPE, cache_capacity=0)
        self._options = {key: model[key] for key in _OPTIONS if model.get(key) is not None}
        always = [*(_BYTE_TOKENS if model.get("byte_fallback") else ()), model.get("unk_token")]
        self._always = {token: ids[token] for token in always if token in ids}

    def encode(self, text: str) -> list[int] | None:
        """None where it cannot tell."""
        if self._n_left <= 0:
            return None
        self._n_left -= 1
        ids, longest = self._ids, self._merges.longest
        parts = {
            word[start:stop]
            for word in self._words(text)
            for start in range(len(word))
            for stop in range(start + 1, min(start + longest, len(word)) + 1)
        }
        vocab = {token: ids[token] for token in (ids.keys() & parts) - self._merges.only_added}
        pairs = self._merges.making({number: token for token, number in vocab.items()})
        try:
            self._tokenizer.model = self._bpe(vocab | self._always, pairs, **self._options)
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
        except Exception:  # the library raises no narrower class
            return None

    def _words(self, text: str) -> set[str]:
        """As the model will see them. Its added tokens cut the text first, and an empty model finds those."""
        tokenizer, words = self._tokenizer, set[str]()
        tokenizer.model = self._bpe()
        spans = tokenizer.encode(text, add_special_tokens=False).offsets
        for start, stop in pairwise([0, *(edge for span in spans for edge in span), len(text)]):
            part = text[start:stop]
            part = tokenizer.normalizer.normalize_str(part) if tokenizer.normalizer else part
            cut = tokenizer.pre_tokenizer.pre_tokenize_str(part) if tokenizer.pre_tokenizer else [(part, 0)]
            words.update(word for word, _ in cut)
        return words
