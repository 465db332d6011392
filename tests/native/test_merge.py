"""Merging and caching give the reference's ids."""

import json
import random
import string
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from tests.native.pipelines import (
    NFC,
    SENTENCEPIECE,
    SPLITS,
    byte_spec,
    character_spec,
    random_merges,
    seeds,
    spelled,
    trained,
)

CASES = Path(__file__).parents[1] / "data" / "exact-ids.jsonl"


HUB = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
ROWS = [json.loads(line) for line in CASES.read_bytes().splitlines()]
SOURCES = [Path(module.__file__).read_text("utf-8") for module in (json, random, string)]
SCRIPTS = (
    "Привет, мир! 你好，世界。こんにちは世界 สวัสดีชาวโลก नमस्ते दुनिया مرحبا Tiếng Việt cafe\u0301 ❤\ufe0f\n"
)


@pytest.mark.parametrize("name", HUB)
def test_recorded_cases(hub_pair, name):
    rows = [row for row in ROWS if row["tokenizer"] == name]
    assert rows
    hub_pair(name).check([row["text"] for row in rows], [row["ids"] for row in rows])


@pytest.mark.parametrize("name", HUB)
def test_real_vocabularies(hub_pair, name):
    hub_pair(name).check(
        [*SOURCES, SCRIPTS, "a <|endoftext|> b  <mask><s></s>", *(row["text"] for row in ROWS)]
    )


@pytest.mark.parametrize("family", [*SPLITS, *SENTENCEPIECE])
def test_trained_vocabularies(pair_of, family):
    if family in SPLITS:
        options = {"normalizer": NFC} if "qwen" in family else {"ignore_merges": True}
        spec = byte_spec([], pre_tokenizer=SPLITS[family], **options)
    else:
        spec = character_spec("", [], family)
    spec = trained(spec, [*SOURCES[0].splitlines(keepends=True), SCRIPTS[::2], SCRIPTS[:30]], 1200)
    pair_of(spec).check([*SOURCES, SCRIPTS, *(row["text"] for row in ROWS)])


def words_of(rng, characters):
    sizes = [*range(1, 300, 3), 3000, 5000, *rng.choices(range(1, 16), k=600)]
    words = [
        "".join(rng.choices(rng.sample(characters, rng.randint(1, len(characters))), k=size))
        for size in sizes
    ]
    return [*words, " ".join(words)]


@pytest.mark.parametrize("seed", seeds(16))
def test_random_byte_vocabularies(pair_of, seed):
    """Out of order, without some bytes, or with tokens that are taken whole although no merge makes them."""
    rng = random.Random(seed)
    characters = rng.choice(["abcé", "a中文乙", "中文", "aé中\U00020000"])
    symbols = sorted(set(spelled(characters + " ")))
    missing = rng.choice(symbols) if seed % 4 == 3 else ""
    wholes = [spelled(each) for each in characters if missing not in spelled(each) or not missing]
    # As in real vocabularies, most characters are tokens before they merge with others.
    merges = [(whole[:at], whole[at]) for whole in wholes for at in range(1, len(whole))] if seed % 3 else []
    symbols = wholes if seed % 3 == 1 and wholes else sorted({*symbols, *wholes * bool(merges)} - {missing})
    merges += random_merges(rng, symbols, rng.choice([3, 10, 40, 160]), in_order=seed % 2)
    texts = words_of(rng, characters)
    unmerged = [spelled(text) for text in rng.sample(texts[:-1], 20)]
    spec = byte_spec(list(dict.fromkeys(merges)), unmerged, missing=missing, ignore_merges=rng.random() < 0.6)
    pair_of(spec).check(texts)


@pytest.mark.parametrize("seed", seeds(16))
def test_random_character_vocabularies(pair_of, seed):
    rng = random.Random(seed)
    known = rng.sample("ab1.\né中文\U00020000", rng.randint(2, 6))
    merges = random_merges(rng, [*known, "▁"], rng.choice([3, 10, 40, 160]), in_order=seed // 8 % 2)
    spec = character_spec(known, merges, [*SENTENCEPIECE][seed % len(SENTENCEPIECE)])
    pair_of(spec).check(["", " ", "▁", " a", "▁ ▁a", *words_of(rng, [*known, *" ▁z丁😀"])])


def test_a_change_can_travel_back_along_a_long_piece(pair_of):
    # Pairs form from the right, so each further character shifts every token before it.
    characters = [chr(0x4E00 + number) for number in range(3000)]
    pair = pair_of(character_spec(characters, list(pairwise(characters))[::-1], "gemma"))
    pair.check(["".join(characters[:size]) for size in (999, 1000, 2999, 3000)])


def test_only_a_whole_piece_is_taken_whole(pair_of):
    pair = pair_of(byte_spec([], [spelled("中文")], ignore_merges=True))
    texts = ["中文", "a中文", "中文乙", "中文"]
    assert [len(ids) for ids in pair.expected(texts)] == [1, 7, 9, 1]
    pair.check([*texts, *("." * size + "乙中文.中文" for size in range(300)), "乙中文.中文." * 300])


def test_the_neighbours_of_a_missing_byte_merge(pair_of):
    pair = pair_of(byte_spec([("!", "!")], missing=spelled("\x04")))
    pair.check(
        ["!\x04!", "\x04", "!\x04" * 2000], [[pair.spec["model"]["vocab"]["!!"]] * n for n in (1, 0, 1000)]
    )


def test_a_token_that_no_merge_reaches_is_never_given(pair_of):
    pair = pair_of(byte_spec([("b", "c"), ("a", "b"), ("ab", "c")], extra_tokens=["xyz"]))
    vocab = pair.spec["model"]["vocab"]
    pair.check(["abc", "xyz"], [[vocab["a"], vocab["bc"]], [vocab["x"], vocab["y"], vocab["z"]]])


def test_no_merges(pair_of):
    pair_of(byte_spec([])).check(["héllo wörld", "\0" * 40])


def test_the_largest_ids(pair_of):
    pair = pair_of(byte_spec([("a", "b"), ("ab", "ab")], first_id=2**21 - 1 - 258))
    pair.check(["ababab abc " + string.printable], dtypes=[np.uint32])
    with pytest.raises(ValueError, match="do not fit in uint16"):
        pair.engine.encoder(np.uint16, None, None)


def test_pieces_that_differ_only_in_length(gpt2_pair):
    gpt2_pair.check([character * size for character in "\0a ÿ" for size in range(1, 300)])


@pytest.mark.parametrize("alphabet", ["a", " ", "0123456789", "etaoinshr", "的一是不了人", "=-"])
def test_long_pieces(gpt2_pair, alphabet):
    gpt2_pair.check(["".join(random.Random(0).choices(alphabet, k=50_000))])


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
