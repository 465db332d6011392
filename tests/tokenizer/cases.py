"""Tokenizers and texts that the tests of `tokbin.Tokenizer` share."""

import json
import random
from functools import cache
from itertools import pairwise
from unittest.mock import PropertyMock, patch

import pytest
from support import WORDS

from tests.native.pipelines import BYTE_LEVEL, FLAGS, byte_spec, character_spec, random_merges
from tokbin.tokenizer.loading import TokenizerFiles, fetch
from tokbin.tokenizer.reference import IS_1X

needs_0x = pytest.mark.skipif(IS_1X, reason="tokenizers 0.23 is the oracle")

HUB = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "pythia": "EleutherAI/pythia-70m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
_MORE_WORDS = ["e\u0301", "ﬁ", "<s>", "</s>", "[SEP]", "<mask>", "\ufffd", "▁", " .", "n't", "      ", "\x04"]


def random_text(rng, longest=12):
    words = rng.choices(WORDS + _MORE_WORDS, k=rng.randint(0, longest))
    return "".join(word + rng.choice(["", " "]) for word in words)


@cache
def files_of(name):
    return fetch(HUB[name]) if name in HUB else as_files(_sentencepiece())


class Parsed(Exception):
    pass


def no_parsing():
    """Under this, whatever recognises, fingerprints or probes a tokenizer.json raises Parsed."""
    return patch.object(TokenizerFiles, "spec", PropertyMock(side_effect=Parsed))


def as_files(spec):
    return TokenizerFiles("made", json.dumps(spec).encode())


def with_special(spec, *tokens):
    first = len(spec["model"]["vocab"])
    added = [{"id": id, "content": token, **FLAGS, "special": True} for id, token in enumerate(tokens, first)]
    return spec | {"added_tokens": added}


def _sentencepiece():
    """Llama 2's pipeline."""
    spec = character_spec("theandofé雨", random_merges(random.Random(0), "▁theandof", 200), "llama2")
    spec = with_special(spec, "<s>", "</s>")
    start = {"id": "<s>", "ids": [spec["added_tokens"][0]["id"]], "tokens": ["<s>"]}
    first, second = (
        [{"SpecialToken": {"id": "<s>", "type_id": kind}}, {"Sequence": {"id": name, "type_id": kind}}]
        for kind, name in enumerate("AB")
    )
    template = {"single": first, "pair": first + second, "special_tokens": {"<s>": start}}
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return spec | {
        "post_processor": {"type": "TemplateProcessing", **template},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def pruned(**parts):
    """Merging gives "abcd" as "abc" and "d", and "abc" is internal. The fewest tokens are "ab" and "cd"."""
    spec = byte_spec([("a", "b"), ("ab", "c"), ("c", "d")])
    vocab = {token: id for id, token in enumerate(each for each in spec["model"]["vocab"] if each != "abc")}
    spec["model"] |= {"type": "PrunedBPE", "vocab": vocab, "internal": ["abc"]}
    frame = {"type": "BertProcessing", "cls": ["<s>", len(vocab)], "sep": ["</s>", len(vocab) + 1]}
    spec |= {"decoder": BYTE_LEVEL, "post_processor": frame, **parts}
    return as_files(with_special(spec, "<s>", "</s>", "<pad>"))


def rows(flat):
    ids, offsets = flat
    return [ids[start:stop].tolist() for start, stop in pairwise(offsets)]


TEXTS = ["abcd <s>", *(random_text(random.Random(seed)) for seed in range(30))]


def behaviour(tokenizer):
    encodings = tokenizer.encode_batch(TEXTS, add_special_tokens=True)
    return (
        [(each.ids, each.tokens, tokenizer.decode(each, skip_special_tokens=True)) for each in encodings],
        (tokenizer.engine, tokenizer.eos_id, tokenizer.bos_id, tokenizer.pad_id, tokenizer.vocab_size),
        (tokenizer.fingerprint, tokenizer.files.data),
    )
