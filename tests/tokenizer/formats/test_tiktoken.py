"""tiktoken itself is the oracle."""

import random
import sys

import pytest
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from tiktoken_ext import openai_public

import tokbin
from tests.tokenizer.formats.vocabularies import (
    ids_of,
    random_ranks,
    random_texts,
    ranks_of,
    recipe_of,
    write_ranks,
)
from tokbin.errors import Code
from tokbin.tokenizer.files import fetch
from tokbin.tokenizer.formats.assemble import byte_level_spec, family_of

ALPHABET = [*"aaabA's11.é中", *"   \n\n\r\t\u3000"]


@pytest.fixture
def patterns(monkeypatch):
    """As the installed tiktoken spells them."""
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    return {name: getattr(openai_public, f"{name}_base")()["pat_str"] for name in ("r50k", "cl100k", "o200k")}


def encoding(ranks, pattern, special=None):
    return tiktoken.Encoding("small", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special or {})


def assert_same(files, oracle, texts):
    expected = list(map(oracle.encode_ordinary, texts))
    assert ids_of(files, texts) == expected
    assert ids_of(files, texts, "tokenizers") == expected


@pytest.mark.parametrize("name", ["r50k", "cl100k", "o200k"])
@pytest.mark.parametrize("seed", range(3))
def test_a_file_gives_tiktokens_ids(tmp_path, patterns, name, seed):
    rng = random.Random(seed)
    alphabet = "aab" if seed == 0 else ALPHABET  # few letters make many ties
    ranks = random_ranks(rng, alphabet)
    files = fetch(write_ranks(tmp_path / "tokenizer.model", ranks), pattern=patterns[name])
    assert_same(files, encoding(ranks, patterns[name]), random_texts(rng, alphabet, 400))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\pN{1,2}+|[^\pN]+",
        r"^.|\s+$|\S+|\s",
        r"(?:a|[b(]){2,3}+|[$^]|[\s\S]",
        r"\p{L}+| ",
        r"[]a]{1,2}+|\S|\s",
    ],
)
def test_a_regex_means_what_it_means_to_tiktoken(pattern):
    rng, alphabet = random.Random(1), "aab(]$^111  \n"
    oracle = encoding(random_ranks(rng, alphabet, 400), pattern)
    assert_same(fetch(oracle), oracle, random_texts(rng, alphabet, 300))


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
    assert recipe_of(fetch(oracle)).engine_version.name == engine
    assert_same(fetch(oracle), oracle, ["a\n ", "a \n   ", "a\n\u3000", "a\n \nb", "1234567"])


def test_patterns_have_families(patterns):
    assert [family_of(pattern) for pattern in patterns.values()] == ["gpt2", None, "o200k"]
    assert [family_of(name) for name in ("llama3", "smollm", "none", r"\w+")] == [
        "cl100k",
        "smollm",
        None,
        None,
    ]
    for bad in ("gtp2", "", "(?m)^a", "(a", 3):
        with pytest.raises(tokbin.ConfigError, match="--split-pattern cannot be"):
            byte_level_spec(ranks_of(), [], bad, {})


@pytest.mark.parametrize("special", [{"<|a|>": 257, "<|b|>": 258}, {"<|b|>": 300, "<|a|>": 258}])
@pytest.mark.parametrize("token", [b"ab", b"abc"])
@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_special_tokens_keep_their_ids(patterns, special, token, engine):
    oracle, texts = encoding(ranks_of(token), patterns["r50k"], special), ["abc<|a|> b<|b|>", "<|b|>"]
    parsed = [oracle.encode(text, allowed_special="all") for text in texts]
    assert ids_of(fetch(oracle), texts, engine, parse_special=True) == parsed
    assert ids_of(fetch(oracle), texts, engine) == list(map(oracle.encode_ordinary, texts))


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
    assert ids_of(fetch("small"), ["abc"]) == [[256, 99]]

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


@pytest.mark.parametrize("pattern", [r"\w+|\s", r"\W+|[\w-]"])
def test_word_characters_are_tiktokens(tmp_path, pattern):
    rng, alphabet = random.Random(0), "a_-\u200c\u00b2\u0301\u2163\u0663 "
    ranks = random_ranks(rng, alphabet)
    files = fetch(write_ranks(tmp_path / "a.tiktoken", ranks), pattern=pattern)
    assert_same(files, encoding(ranks, pattern), random_texts(rng, alphabet, 200))


@pytest.mark.parametrize("pattern", ["GPT 2", "[[:alpha:]]+|.", r"\bx|."])
def test_a_pattern_that_would_be_misread_is_refused(tmp_path, pattern):
    path = write_ranks(tmp_path / "a.tiktoken", random_ranks(random.Random(0), "ab"))
    with pytest.raises(tokbin.ConfigError, match="--split-pattern"):
        fetch(path, pattern=pattern)
