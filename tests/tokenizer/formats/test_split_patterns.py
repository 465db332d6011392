"""A regex must mean what it means to tiktoken."""

import random

import pytest

import tokbin
from tests.tokenizer.formats.vocabularies import (
    BYTES,
    assert_same,
    encoding,
    random_ranks,
    random_texts,
    write_ranks,
)
from tokbin.tokenizer.formats.byte_level import byte_level_spec
from tokbin.tokenizer.formats.split_patterns import NAMES, family_of
from tokbin.tokenizer.loading import TokenizerFiles, fetch


@pytest.mark.parametrize(
    "pattern",
    [
        r"\pN{1,2}+|[^\pN]+",
        r"^.|\s+$|\S+|\s",
        r"(?:a|[b(]){2,3}+|[$^]|[\s\S]",
        r"\p{L}+| ",
        r"(?i:A)\p{Ll}|(?:a{1,2}){2}|[\s\S]",
        r"[]a]{1,2}+|\S|\s",
        r"[\x80-\xff]+|(?i)A+|--|[\s\S]",
    ],
)
def test_a_regex_means_what_it_means_to_tiktoken(pattern):
    rng, alphabet = random.Random(1), "aab(]$^111éé  \n"
    oracle = encoding(random_ranks(rng, alphabet, 400), pattern)
    assert_same(oracle, oracle, random_texts(rng, alphabet, 300))


@pytest.mark.parametrize("pattern", [r"\w+|\s", r"\W+|[\w-]"])
def test_word_characters_are_tiktokens(tmp_path, pattern):
    rng, alphabet = random.Random(0), "a_-\u200c\u00b2\u0301\u2163\u0663 "
    ranks = random_ranks(rng, alphabet)
    files = fetch(write_ranks(tmp_path / "a.tiktoken", ranks), pattern=pattern)
    assert_same(files, encoding(ranks, pattern), random_texts(rng, alphabet, 200))


def test_patterns_have_families(patterns):
    assert [family_of(pattern) for pattern in patterns.values()] == ["gpt2", None, "o200k"]
    assert [family_of(name) for name in ("llama3", "smollm", "none", r"\w+")] == [
        "cl100k",
        "smollm",
        None,
        None,
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "gtp2",
        "GPT 2",
        "",
        3,
        "(a",
        "(?m)^a",
        "[[:alpha:]]",
        r"\bx",
        r"\<x",
        "a(?i)b|c",
        "[a-z--b]",
        "a{1,2}{2}",
        r"(?i:(a)|[\p{Ll}])",
        r"(?i)\P{Lu}",
    ],
)
def test_a_pattern_that_would_be_misread_is_refused(pattern):
    with pytest.raises(tokbin.ConfigError, match="--split-pattern cannot be"):
        byte_level_spec(BYTES, [], pattern, {})


@pytest.mark.parametrize("name", NAMES)
def test_each_named_pattern_runs_on_the_kernel(name):
    files = TokenizerFiles.of("bytes", byte_level_spec(BYTES, [], name, {}))
    assert tokbin.Tokenizer.load(files).engine == ("tokenizers" if name == "none" else "native")
