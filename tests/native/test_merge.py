"""Merging and caching give the reference's ids."""

import json
import random
import string
import time
from pathlib import Path

import numpy as np
import pytest

CASES = Path(__file__).parents[1] / "data" / "exact-ids.jsonl"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_recorded_cases(hub_pair, name):
    rows = [row for row in map(json.loads, CASES.read_bytes().splitlines()) if row["tokenizer"] == name]
    assert rows
    hub_pair(name).check([row["text"] for row in rows], [row["ids"] for row in rows])


@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_source_code_and_special_tokens(hub_pair, name):
    sources = [Path(module.__file__).read_text("utf-8") for module in (json, random, string)]
    hub_pair(name).check([*sources, "a <|endoftext|> b  <mask><s></s>"])


@pytest.mark.parametrize("seed", range(12))
def test_random_vocabularies(pair_of, spec_with, seed):
    """They have tokens with two derivations, tokens that no text reaches, and merges out of order."""
    rng = random.Random(seed)
    tokens, merges = [*"abcĠÃ©"], {}  # the last two are the bytes of é
    while len(merges) < 10 + 15 * seed:
        pool = tokens[: rng.choice([6, 20, 200])]
        merge = rng.choice(pool), rng.choice(pool)
        merges[merge] = None
        tokens.append("".join(merge))
    ranked = rng.sample(list(merges), len(merges)) if seed % 2 else list(merges)
    words = ["".join(rng.choices("abcé"[: rng.randint(1, 4)], k=size)) for size in [*range(1, 300), 3000]]
    words += ["".join(rng.choices("abcé", k=rng.randint(1, 15))) for _ in range(1000)]
    pair_of(spec_with(ranked)).check([*words, " ".join(words)])


def test_a_token_that_no_merge_reaches_is_never_given(pair_of, spec_with):
    pair = pair_of(spec_with([("b", "c"), ("a", "b"), ("ab", "c")], extra_tokens=["xyz"]))
    vocab = pair.spec["model"]["vocab"]
    pair.check(["abc", "xyz"], [[vocab["a"], vocab["bc"]], [vocab["x"], vocab["y"], vocab["z"]]])


def test_no_merges(pair_of, spec_with):
    pair_of(spec_with([])).check(["héllo wörld", "\0" * 40])


def test_the_largest_ids(pair_of, spec_with):
    pair = pair_of(spec_with([("a", "b"), ("ab", "ab")], first_id=2**21 - 1 - 258))
    pair.check(["ababab abc " + string.printable], dtypes=[np.uint32])
    with pytest.raises(ValueError, match="do not fit in uint16"):
        pair.engine.encoder(np.uint16, None, None)


def test_pieces_that_differ_only_in_length(gpt2_pair):
    gpt2_pair.check([character * size for character in "\0a ÿ" for size in range(1, 300)])


@pytest.mark.parametrize("alphabet", ["a", " ", "0123456789", "etaoinshr", "的一是不了人", "=-"])
def test_long_pieces(gpt2_pair, buffers, alphabet):
    text = "".join(random.Random(0).choices(alphabet, k=50_000))
    gpt2_pair.check([text])
    started = time.process_time()
    gpt2_pair.engine.encoder(np.uint16, None, None).encode(*buffers([text * 20]))
    assert time.process_time() - started < 10  # a quadratic merge would take many minutes


@pytest.mark.parametrize(("word_size", "words"), [(6, 1_500_000), (40, 150_000)])
def test_ids_stay_right_when_a_cache_overflows(gpt2_pair, word_size, words):
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (words, word_size), np.uint8)
    letters[:, 0] = ord(" ")
    letters[-2000::2] = letters[:2000:2]  # come back to some early words, evicted or not
    data = letters.ravel()
    encoder = gpt2_pair.engine.encoder(np.uint16, None, None)
    ids, ends = encoder.encode(data, np.arange(0, len(data) + 1, 1000 * word_size))
    last = data[-1000 * word_size :].tobytes().decode()
    assert [ids[ends[-2] :].tolist()] == gpt2_pair.expected([last])

    # The reference is too slow for all the rest, but each document's tokens must add up to its length.
    sizes = np.zeros(2**16, np.int64)
    for token, token_id in gpt2_pair.spec["model"]["vocab"].items():
        sizes[token_id] = len(token)
    assert np.array_equal(np.cumsum(sizes[ids])[ends - 1], np.arange(1, len(ends) + 1) * 1000 * word_size)
