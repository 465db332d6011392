"""tiktoken itself is the oracle."""

import json
import random
import sys

import pytest
import tiktoken
from tiktoken.load import load_tiktoken_bpe

import tokbin
from tests.native.pipelines import KIMI
from tests.tokenizer.formats.vocabularies import (
    assert_damaged,
    assert_same,
    encoding,
    ids_of,
    random_ranks,
    random_texts,
    ranks_of,
    write_ranks,
)
from tokbin.errors import Code
from tokbin.tokenizer.loading import fetch

ALPHABET = [*"aaabA's11.é中", *"   \n\n\r\t\u3000"]


@pytest.mark.parametrize("name", ["r50k", "cl100k", "o200k"])
@pytest.mark.parametrize("seed", range(3))
def test_a_file_gives_tiktokens_ids(tmp_path, patterns, name, seed):
    rng = random.Random(seed)
    alphabet = "aab" if seed == 0 else ALPHABET  # few letters make many ties
    ranks = random_ranks(rng, alphabet)
    files = fetch(write_ranks(tmp_path / "tokenizer.model", ranks), pattern=patterns[name])
    assert_same(files, encoding(ranks, patterns[name]), random_texts(rng, alphabet, 400))


@pytest.mark.parametrize(
    ("tokens", "engine"),
    [
        ([b"  ", b" \n"], "native"),
        ([b"\n "], "tokenizers"),
        ([b"\n\xe3"], "tokenizers"),
        ([b"   "], "tokenizers"),
    ],
)
def test_cl100k_runs_on_the_kernel_unless_the_end_of_a_text_would_differ(patterns, tokens, engine):
    oracle = encoding(ranks_of(*tokens), patterns["cl100k"])
    assert tokbin.Tokenizer.load(oracle).engine == engine
    assert_same(oracle, oracle, ["a\n ", "a \n   ", "a\n\u3000", "a\n \nb", "1234567"])


@pytest.mark.parametrize("special", [{"<|a|>": 257, "<|b|>": 258}, {"<|b|>": 300, "<|a|>": 258}])
@pytest.mark.parametrize("token", [b"ab", b"abc"])
@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_special_tokens_keep_their_ids(patterns, special, token, engine):
    oracle, texts = encoding(ranks_of(token), patterns["r50k"], special), ["abc<|a|> b<|b|>", "<|b|>"]
    parsed = [oracle.encode(text, allowed_special="all") for text in texts]
    assert ids_of(oracle, texts, engine, parse_special=True) == parsed
    assert ids_of(oracle, texts, engine) == list(map(oracle.encode_ordinary, texts))


def test_an_id_with_two_names_keeps_the_first(patterns):
    oracle = encoding(ranks_of(), patterns["r50k"], {"<|a|>": 300, "<|reserved|>": 300})
    assert fetch(oracle).special_tokens == ["<|a|>"]


def test_an_encoding_is_found_by_name(tmp_path, monkeypatch, patterns):
    path = tmp_path / "small.tiktoken"

    def construct():
        ranks = load_tiktoken_bpe(str(path))
        return {"name": "small", "pat_str": patterns["r50k"], "mergeable_ranks": ranks, "special_tokens": {}}

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    monkeypatch.setattr(tiktoken.registry, "ENCODING_CONSTRUCTORS", {"small": construct})
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    with pytest.raises(tokbin.ConfigError, match="tiktoken cannot load the encoding small"):
        fetch("small")
    write_ranks(path, ranks_of(b"ab"))
    assert ids_of("small", ["abc"]) == [[256, 99]]

    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(tokbin.DependencyError, match="pip install tiktoken"):
        fetch("cl100k_base")


@pytest.mark.parametrize(
    ("special", "why"),
    [
        ({"<|a|>": 97}, "is that of 'a'"),
        ({"<|a|>": 300, "<|b|>": 300}, "is that of '<"),
        (["abc"], "an ordinary token is spelt so"),
        ({"END": 300}, "plain text would become it"),
    ],
)
def test_special_tokens_that_clash_are_refused(tmp_path, special, why):
    with pytest.raises(tokbin.ConfigError, match=why) as caught:
        fetch(write_ranks(tmp_path / "a.tiktoken", ranks_of(b"abc")), pattern="gpt2", special_tokens=special)
    assert caught.value.code == Code.BAD_SPECIAL_TOKEN


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("YWI= 256", "YW*= 256", "line 257.*not a token in base64"),
        ("YWI= 256", "YWI=", "line 257.*not a token in base64"),
        ("YWJj 257\n", "YWJj 25", "line 258.*line 26 has the same"),
        ("YWJj", "YWI=", "line 258.*line 257 has the same"),
        (" 257", " -1", "line 258.*out of range"),
        ("YQ== 97\n", "", "first 0x61"),
    ],
)
def test_damage_is_named_with_its_line(tmp_path, old, new, message):
    assert_damaged(write_ranks(tmp_path / "a.tiktoken", ranks_of(b"ab", b"abc")), old, new, message)


def test_kimis_folder_gives_its_pattern_and_special_tokens(tmp_path):
    rng, alphabet = random.Random(0), [*ALPHABET, *"/文\u3007\u2e80"]
    ranks = random_ranks(rng, alphabet, 400)
    write_ranks(tmp_path / "tiktoken.model", ranks)
    first = len(ranks)
    listed = {first: {"content": "[BOS]"}, first + 2: {"content": "[EOS]"}}
    config = {"added_tokens_decoder": listed, "eos_token": "[EOS]"}

    def load(config, **options):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        return tokbin.Tokenizer.load(tmp_path, parse_special=True, **options)

    with pytest.raises(tokbin.ConfigError, match="needs a split pattern"):
        load(config)
    assert load(config, pattern="gpt2").vocab_size == first + 3
    with pytest.raises(tokbin.ConfigError, match="does not map ids to tokens"):
        load({"added_tokens_decoder": {"x": 1}}, pattern="gpt2")

    kimi = load(config | {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}})
    assert (kimi.engine, kimi.eos_id, kimi.vocab_size) == ("native", first + 2, first + 256)
    assert kimi.encode(f"[BOS]<|reserved_token_{first + 1}|>").ids == [first, first + 1]
    assert_same(tmp_path, encoding(ranks, KIMI), random_texts(rng, alphabet, 300))
