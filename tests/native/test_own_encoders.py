"""Pruned BPE and the fewest-tokens encoder, each beside a slow and obvious one."""

import json
import random
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from support import documents, fails, write_jsonl

import tokbin
from tests.native.pipelines import BYTE_LEVEL, FLAGS, byte_spec, character_spec, seeds, spelled
from tokbin.errors import Code
from tokbin.native import Tables
from tokbin.tokenizer.recognition.pipeline import recognise

pytestmark = pytest.mark.usefixtures("each_instruction_set", "pair_of")

SPLITTER = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)


def random_case(seed, *, prunes):
    """A tokenizer.json and texts for it."""
    rng = random.Random(seed)
    characters = rng.choice(["ab", "abcé", "a中文", "中文"])
    texts = ["".join(rng.choices(characters + " " * (size % 2), k=size)) for size in [*range(60), 150, 200]]
    words, merges = [list(spelled(text[:30])) for text in texts[2:]], {}
    for _ in range(rng.choice([5, 40, 200])):
        word = rng.choice(words)
        if len(word) > 1:
            at = rng.randrange(len(word) - 1)
            merges.setdefault(word[at] + word[at + 1], (word[at], word[at + 1]))
            word[at : at + 2] = [word[at] + word[at + 1]]
    spec = byte_spec(list(merges.values())) | {"decoder": BYTE_LEVEL}
    if prunes:
        internal = rng.sample(list(merges), len(merges) // 2)
        visible = [token for token in spec["model"]["vocab"] if token not in internal]
        vocab = {token: number for number, token in enumerate(visible)}
        spec["model"] |= {"type": "PrunedBPE", "vocab": vocab, "internal": internal}
    spec["added_tokens"] = [{"id": len(spec["model"]["vocab"]), "content": "</s>", **FLAGS, "special": True}]
    return spec, texts


def pieces(text):
    return [piece for piece, _ in SPLITTER.pre_tokenize_str(text)]


def pruned_ids(model, text):
    ranks = {tuple(merge): rank for rank, merge in enumerate(model["merges"])}
    parts = {left + right: (left, right) for left, right in ranks}

    def expand(token):
        return (
            [model["vocab"][token]]
            if token in model["vocab"]
            else [*expand(parts[token][0]), *expand(parts[token][1])]
        )

    ids = []
    for tokens in map(list, pieces(text)):
        while found := [(ranks[pair], at) for at, pair in enumerate(pairwise(tokens)) if pair in ranks]:
            _, at = min(found)
            tokens[at : at + 2] = [tokens[at] + tokens[at + 1]]
        ids += [number for token in tokens for number in expand(token)]
    return ids


def fewest_ids(model, text):
    vocab = model["vocab"]

    @cache
    def best(rest):
        ways = (
            [vocab[rest[:size]], *best(rest[size:])]
            for size in range(len(rest), 0, -1)
            if rest[:size] in vocab
        )
        return min(ways, key=len, default=[])

    kept = ["".join(filter(vocab.__contains__, piece)) for piece in pieces(text)]
    return [number for piece in kept for number in [best(piece[at:]) for at in range(len(piece), -1, -1)][-1]]


def check(spec, texts, buffers, oracle, **options):
    encoder = Tables(recognise(spec, parse_special=False, **options)).encoder(np.uint16, None, None)
    expected = [oracle(spec["model"], text) for text in texts]
    for _ in ("cold", "warm"):
        ids, ends = encoder.encode(*buffers(texts))
        assert [part.tolist() for part in np.split(ids, ends[:-1])] == expected


@pytest.mark.parametrize("seed", seeds(6))
def test_pruned(buffers, seed):
    check(*random_case(seed, prunes=True), buffers, pruned_ids)


@pytest.mark.parametrize("seed", seeds(6))
def test_fewest_tokens(buffers, seed):
    spec, texts = random_case(seed, prunes=seed % 2)
    if seed % 6 == 2:
        del spec["model"]["vocab"][spelled("\x04")]
        texts = ["!\x04!", "\x04", *texts]
    check(spec, texts, buffers, fewest_ids, fewest_tokens=True)


def test_the_fewest_tokens_never_include_a_special_one(buffers):
    spec = byte_spec([], ["EOS"])
    spec["added_tokens"] = [{"id": spec["model"]["vocab"]["EOS"], "content": "EOS", **FLAGS, "special": True}]
    check(spec, ["EOS"], buffers, lambda model, text: [model["vocab"][c] for c in text], fewest_tokens=True)


def saved(folder, spec):
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder / "tokenizer.json"


@pytest.mark.parametrize(
    ("options", "oracle", "encoder"),
    [
        ({}, pruned_ids, "pruned"),
        ({"engine": "tokenizers"}, pruned_ids, "pruned"),
        ({"fewest_tokens": True}, fewest_ids, "fewest-tokens"),
    ],
)
def test_a_source_says_how_it_was_encoded(tmp_path, options, oracle, encoder):
    spec, texts = random_case(1, prunes=True)
    path, texts = saved(tmp_path, spec), texts[1:]
    with pytest.raises(Exception, match="ModelUntagged"):
        tokenizers.Tokenizer.from_file(str(path))
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts), path, **options)
    eos = len(spec["model"]["vocab"])
    assert documents(tmp_path / "out") == [[*oracle(spec["model"], text), eos] for text in texts]
    source = tokbin.read_source(tmp_path / "out")
    assert (source.meta.vocabulary.encoder, source.meta.vocab_size) == (encoder, eos + 1)
    assert tokbin.show_documents(source, [20])[0].text == texts[20] + "</s>"
    with fails(tokbin.TokbinError, Code.CANNOT_APPEND, "--fewest-tokens"):
        tokbin.build(tmp_path / "out", tmp_path / "a.jsonl", append=True, fewest_tokens=encoder == "pruned")


@pytest.mark.parametrize("internal", [None, ["a"], ["never made"], [1]])
def test_a_damaged_pruned_model_is_refused(tmp_path, internal):
    spec, texts = random_case(1, prunes=True)
    spec["model"]["internal"] = internal and spec["model"]["internal"] + internal
    with fails(tokbin.ConfigError, Code.BAD_TOKENIZER, "malformed"):
        tokbin.Dataset(tmp_path).write("out", texts, saved(tmp_path, spec))


def test_the_fewest_tokens_need_byte_level_bpe(tmp_path):
    path = saved(tmp_path, character_spec("a", [], "gemma"))
    config = tokbin.WriterConfig(fewest_tokens=True, append_eos=False)
    with fails(tokbin.ConfigError, Code.BAD_TOKENIZER, "not byte-level", "--fewest-tokens"):
        tokbin.Dataset(tmp_path).write("out", ["a"], path, config=config)


def test_the_choice_of_the_fewest_tokens_goes_with_the_tokenizer(tmp_path):
    spec, texts = random_case(1, prunes=True)
    path, text = saved(tmp_path, spec), texts[-1]
    assert fewest_ids(spec["model"], text) != pruned_ids(spec["model"], text)
    loaded = tokbin.Tokenizer.load(path, fewest_tokens=True)
    folder = loaded.save(tmp_path / "saved")
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", [text]), path, fewest_tokens=True)
    for source in (loaded, folder, folder / "tokenizer.json", *tmp_path.glob("out/*/tokenizer")):
        assert tokbin.Tokenizer.load(source).encode(text).ids == fewest_ids(spec["model"], text)
        assert tokbin.Tokenizer.load(source, fewest_tokens=False)(text).ids == pruned_ids(spec["model"], text)
    report = tokbin.check_tokenizer(path, against=tmp_path / "out")
    assert "fewest_tokens=True" in report.issues[-1].message
