"""Counting the special ids that a document's own text turns into.

What is counted follows from tokenizer.json and the settings alone, so that manifests are the same on both
engines, and after a resume, which has no config files.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokbin.format.manifest import DOUBLED_BOS, DOUBLED_EOS, EOS_IN_TEXT, SPECIAL_IN_TEXT, UNKNOWN_TOKEN
from tokbin.format.meta import Vocabulary
from tokbin.native import Ids
from tokbin.native.strings import Strings
from tokbin.tokenizer import coverage
from tokbin.tokenizer.loading import TokenizerFiles

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Strays:
    kinds: dict[int, str]  # only of ids that plain text can give, so for most tokenizers of none
    parsed: dict[int, bytes]  # what --parse-special turns into each id
    bos_id: int | None
    eos_id: int | None

    @classmethod
    def of(
        cls, files: TokenizerFiles, ids: dict[str, int], vocabulary: Vocabulary, *, parse_special: bool
    ) -> Strays:
        specials = {ids[token]: token for token in files.special_tokens if token in ids}
        model = files.spec["model"]
        unknown = (
            ids.get(model["unk_token"]) if isinstance(model.get("unk_token"), str) else model.get("unk_id")
        )
        kinds = dict.fromkeys(specials, SPECIAL_IN_TEXT)
        named = (
            (vocabulary.bos_id, SPECIAL_IN_TEXT),
            (unknown, UNKNOWN_TOKEN),
            (vocabulary.eos_id, EOS_IN_TEXT),
        )
        kinds |= {number: kind for number, kind in named if isinstance(number, int)}
        if coverage.is_plain_bpe(files):
            reached = _reached_by_bpe(files, ids, set(kinds))
            reached |= {unknown} if unknown is not None and coverage.missing_bytes(files) != [] else set()
            kinds = {number: kind for number, kind in kinds.items() if number in reached}
        parsed = {number: token.encode() for number, token in specials.items()} if parse_special else {}
        return cls(kinds, parsed, vocabulary.bos_id, vocabulary.eos_id)

    def count(self, texts: Strings, ids: Ids, ends: Counts) -> dict[str, Counts]:
        """For each kind, how many each document has."""
        if not len(ids) or not (self.kinds or self.parsed):
            return {}
        # Where the ids of each text lie, between the BOS and EOS that were inserted.
        starts = np.concatenate([[0], ends[:-1]]) + (self.bos_id is not None)
        stops = ends - (self.eos_id is not None)
        counts = self._within(texts, ids, starts, stops) if self.kinds else {}
        for kind, number, places in (DOUBLED_BOS, self.bos_id, starts), (DOUBLED_EOS, self.eos_id, stops - 1):
            if number in self.parsed:
                counts[kind] = ((ids.take(places, mode="clip") == number) & (starts < stops)).astype(np.int64)
        return counts

    def _within(self, texts: Strings, ids: Ids, starts: Counts, stops: Counts) -> dict[str, Counts]:
        places = np.flatnonzero((ids >= min(self.kinds)) & (ids <= max(self.kinds)))  # far quicker than isin
        places = places[np.isin(ids[places], list(self.kinds))]
        documents = np.searchsorted(starts, places, "right") - 1
        is_text = (documents >= 0) & (places < stops[documents])
        found = Counter(zip(documents[is_text].tolist(), ids[places[is_text]].tolist(), strict=True))
        counts: dict[str, Counts] = defaultdict(lambda: np.zeros(len(starts), np.int64))
        for (document, number), count in found.items():
            asked_for = texts.at(document).count(self.parsed[number]) if number in self.parsed else 0
            counts[self.kinds[number]][document] += max(count - asked_for, 0)
        return dict(counts)


def _reached_by_bpe(files: TokenizerFiles, ids: dict[str, int], wanted: set[int]) -> set[int]:
    """Those that some text might give. Being in the vocabulary is not enough: a merge must lead there."""
    model = files.spec["model"]
    ordinary = (
        entry["content"] for entry in files.spec.get("added_tokens") or () if not entry.get("special")
    )
    reached = {ids[token] for token in ordinary if token in ids}
    tokens = {token: number for token, number in model["vocab"].items() if number in wanted}
    if not model.get("ignore_merges"):
        made = {f"<0x{byte:02X}>" for byte in range(256)}
        # The merges are many, and seldom need a look. Pruned BPE has halves outside its vocabulary.
        if "internal" in model or any(_has_halves(token, model["vocab"]) for token in tokens):
            made.update(
                pair.replace(" ", "") if isinstance(pair, str) else "".join(pair) for pair in model["merges"]
            )
        tokens = {token: number for token, number in tokens.items() if len(token) == 1 or token in made}
    return reached | set(tokens.values())


def _has_halves(token: str, vocab: dict[str, int]) -> bool:
    return any(token[:cut] in vocab and token[cut:] in vocab for cut in range(len(token)))
