"""Counting and merging, each beside a slow and obvious way."""

import json
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from support import make_texts

from tests.native.pipelines import SPLITS, byte_spec, seeds, spelled
from tokbin import native
from tokbin.native.strings import Strings
from tokbin.native.training import Merger, PieceCounter

pytestmark = pytest.mark.usefixtures("pair_of")


def as_dict(counter):
    pieces, counts = counter.counts()
    return {pieces.at(index): count for index, count in enumerate(counts.tolist())}


@pytest.mark.parametrize("family", SPLITS)
def test_pieces_are_those_of_the_reference(family, each_instruction_set):
    texts = ["", *make_texts(200), "x" * 15, "x" * 16, "\0" * 15, "", " ".join(map(hex, range(3000))), ""]
    splitter = tokenizers.Tokenizer.from_str(
        json.dumps(byte_spec([], pre_tokenizer=SPLITS[family]))
    ).pre_tokenizer
    expected = Counter(piece for text in texts for piece, _ in splitter.pre_tokenize_str(text))

    first, second = PieceCounter(family), PieceCounter(family)
    first.add(Strings.of([text.encode() for text in texts[:90]]))
    second.add(Strings.of([text.encode() for text in texts[90:]]))
    first.add_counts(*second.counts())
    found = as_dict(first)
    assert {spelled(piece.decode()): count for piece, count in found.items()} == expected
    assert list(found) == sorted(found) and len(first) == len(expected)


def test_invalid_text_is_not_counted():
    counter = PieceCounter("gpt2")
    with pytest.raises(native.InvalidText, match="document 1"):
        counter.add(Strings.of([b"a", b"\xff"]))
    assert as_dict(counter) == {}


def slow_training(counted):
    """After each merge: its pair, its count, and each token's exposure."""
    words = [(list(piece), count) for piece, count in counted.items()]
    for token in range(256, 10**6):
        pairs = Counter()
        for word, count in words:
            for pair in pairwise(word):
                pairs[pair] += count
        if not pairs:
            return
        best = min(pairs, key=lambda pair: (-pairs[pair], pair))
        exposures = [0] * (token + 1)
        for word, count in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = [token]
            for each in word:
                exposures[each] += count
        yield list(best), pairs[best], exposures


@pytest.mark.parametrize("seed", seeds(12))
def test_merges_are_those_of_slow_training(seed):
    rng = random.Random(seed)
    letters, scale = b"ab\0\xc3z"[: 1 + seed % 5], 2**40 if seed % 3 else 1
    counted = {
        bytes(rng.choices(letters, k=rng.randint(1, 25))): rng.randint(1, 3) * scale for _ in range(40)
    }
    merger = Merger(Strings.of(list(counted)), np.array(list(counted.values()), np.uint64))
    for pair, count, exposures in slow_training(counted):
        assert merger.merge(1) == 1
        assert (merger.merges[-1].tolist(), merger.merge_counts[-1], merger.exposures.tolist()) == (
            pair,
            count,
            exposures,
        )
    assert merger.merge(5) == 0

    tokens = [bytes([byte]) for byte in range(256)]
    for left, right in merger.merges:
        tokens.append(tokens[left] + tokens[right])
    assert len(set(tokens)) == len(tokens) and set(counted) <= set(tokens)


@pytest.mark.parametrize("counts", [[1], [1, 0], [2**63, 1]])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ValueError, match="count"):
        Merger(Strings.of([b"ab", b"cd"]), np.array(counts, np.uint64))


def test_nothing_to_merge():
    merger = Merger(*PieceCounter("gpt2").counts())
    assert (merger.merge(1), merger.merges.shape) == (0, (0, 2))
