"""Telling what kind of tokenizer a path names, and which options it takes."""

import pytest

import tokbin
from tokbin.tokenizer.loading import fetch


@pytest.mark.parametrize("start", [b"AA== 0\n", b"TinyBPE Model v1\n", b"0\t(-1, -1)"])
def test_a_pattern_is_never_guessed(tmp_path, start):
    (tmp_path / "model").write_bytes(start)
    with pytest.raises(tokbin.ConfigError, match="needs a split pattern"):
        fetch(tmp_path / "model")


@pytest.mark.parametrize("option", [{"pattern": "gpt2"}, {"special_tokens": ["<a>"]}, {"revision": "main"}])
def test_an_option_that_would_have_no_effect_is_refused(tiny, option):
    with pytest.raises(tokbin.ConfigError, match="must be left out"):
        fetch(tiny, **option)


def test_a_sentencepiece_model_is_called_one(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02")
    with pytest.raises(tokbin.ConfigError, match="it is a SentencePiece model"):
        fetch(tmp_path)
