"""Added tokens are found where the reference finds them, under each kind of pipeline."""

import json
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.native.pipelines import (
    FLAGS,
    NFC,
    OTHER_SPELLINGS,
    SENTENCEPIECE,
    SPLITS,
    byte_spec,
    character_spec,
    random_merges,
    seeds,
    spelled,
)
from tokbin.tokenizer.recognition.pipeline import Declined

LETTERS = "ab<>é中 \n▁"
BYTE_LEVEL_KINDS = [
    {"pre_tokenizer": SPLITS["gpt2"], "normalizer": NFC},
    {"pre_tokenizer": SPLITS["cl100k"], "ignore_merges": True},
    {"pre_tokenizer": OTHER_SPELLINGS["prefixed gpt2"], "normalizer": NFC},
]


def random_entries(rng):
    contents = {
        "".join(rng.choices(LETTERS, k=rng.choice([1, 2, 2, 3, 70]))): 0 for _ in range(rng.randint(1, 7))
    }
    chances = {"special": 0.4, "normalized": 0.5, "lstrip": 0.2, "rstrip": 0.15}
    return [
        {"id": 0, "content": content, **FLAGS}
        | {flag: rng.random() < chance for flag, chance in chances.items()}
        for content in contents
    ]


@pytest.mark.parametrize("kind", [*BYTE_LEVEL_KINDS, *SENTENCEPIECE])
@pytest.mark.parametrize("seed", seeds(1))
def test_random_added_tokens(pair_of, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    accepted = 0
    while accepted < 4:
        if isinstance(kind, dict):
            spec = byte_spec(random_merges(rng, sorted(set(spelled(LETTERS))), 60), **kind)
        else:
            spec = character_spec("ab<é\n", random_merges(rng, "ab<é\n▁", 30), kind)
        spec["added_tokens"] = random_entries(rng)
        try:
            pair = pair_of(spec, parse_special=accepted % 2 == 1)
        except Declined:
            continue
        accepted += 1
        atoms = [*LETTERS, "e\u0301", "\u3000", *(entry["content"] for entry in spec["added_tokens"])]
        sizes = [*rng.choices([0, 1, 2, 3, 10, 70], k=300), 2000]
        pair.check(["".join(rng.choices(rng.sample(atoms, rng.randint(1, 8)), k=size)) for size in sizes])


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "EleutherAI/pythia-70m"])
def test_special_tokens_are_parsed_on_request(pair_of, name):
    spec = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())
    texts = ["a<|endoftext|>b</s>", "a  <mask> b<s>", "<|padding|>   <|endoftext", "<pad>" * 500]
    parsing = pair_of(spec, parse_special=True)
    assert {0, 1} <= {token for ids in parsing.expected(texts) for token in ids}
    parsing.check(texts)


def test_a_new_token_is_numbered_by_the_size_of_the_vocabulary(pair_of):
    spec = byte_spec([])
    spec["model"]["vocab"]["far"] = 900
    spec["added_tokens"] = [{"id": 901, "content": "<x>", **FLAGS}]
    pair = pair_of(spec)
    assert pair.expected(["<x>"]) == [[257]]
    pair.check(["a<x>"])


@pytest.mark.parametrize(
    ("spec", "contents", "reason"),
    [
        (byte_spec([], normalizer=NFC), ["e\u0301"], "not in NFC"),
        (character_spec("ab", [], "gemma"), ["a b", "a▁b"], "twice"),
    ],
)
def test_tokens_that_the_normalizer_confuses_are_declined(pair_of, spec, contents, reason):
    entries = [{"id": 0, "content": content, **FLAGS, "normalized": True} for content in contents]
    with pytest.raises(Declined, match=reason):
        pair_of(spec | {"added_tokens": entries})
