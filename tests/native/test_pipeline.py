"""A pipeline is recognised exactly or declined."""

import pickle

import numpy as np
import pytest

from tests.native.pipelines import (
    BYTE_LEVEL,
    CL100K,
    DEEPSEEK,
    FLAGS,
    NFC,
    REPLACE,
    byte_spec,
    character_spec,
    metaspace,
    sequence,
    split,
    split_by,
)
from tokbin.native import Tables
from tokbin.tokenizer.recognition.pipeline import Declined, recognise

DIGITS = {"type": "Digits", "individual_digits": True}
BARE = BYTE_LEVEL | {"use_regex": False}


def added(content, **flags):
    return {"id": 260, "content": content, **FLAGS, **flags}


@pytest.fixture
def changed():
    def change(path, value, spec=None):
        spec = part = spec or byte_spec([("a", "b"), ("ab", "c")], extra_tokens=["#version", "#versiona"])
        *parents, key = path.split(".")
        for parent in parents:
            part = part[parent]
        part[key] = value(part[key]) if callable(value) else value
        return spec

    return change


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("normalizer", {"type": "NFKC"}, r"normalizer \(NFKC\)"),
        ("normalizer", REPLACE, "after this normalizer"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}, "Lowercase"),
        ("normalizer", "NFC", "malformed"),
        ("pre_tokenizer", None, r"pre-tokenizer \(none\)"),
        ("pre_tokenizer", sequence(DIGITS | {"individual_digits": False}, BYTE_LEVEL), "Digits"),
        ("pre_tokenizer", sequence(DIGITS, split(CL100K), BARE), "Digits"),
        ("pre_tokenizer", sequence(DIGITS, BYTE_LEVEL | {"add_prefix_space": True}), "add_prefix_space"),
        ("pre_tokenizer", sequence(split(CL100K), BARE | {"add_prefix_space": True}), "add_prefix_space"),
        ("pre_tokenizer", sequence(split(CL100K), BYTE_LEVEL), "Split, ByteLevel"),
        ("pre_tokenizer", sequence(split(CL100K) | {"pattern": {"String": CL100K}}, BARE), "pattern"),
        ("pre_tokenizer", split_by(CL100K.replace("{1,3}", "{1,2}")), "pattern"),
        ("pre_tokenizer", split_by(CL100K.replace("{1,3}", "{1,3}+")), "pattern"),
        ("pre_tokenizer", split_by(*DEEPSEEK[::-1]), "pattern"),
        ("pre_tokenizer", split_by(CL100K, behavior="Removed"), "behavior Removed"),
        ("pre_tokenizer", split_by(CL100K, behavior="Contiguous"), "behavior Contiguous"),
        ("pre_tokenizer", split_by(*DEEPSEEK, behavior="Removed", invert=True), "behavior Removed"),
        ("pre_tokenizer", sequence(BYTE_LEVEL, BYTE_LEVEL), "ByteLevel, ByteLevel"),
        ("pre_tokenizer.use_regex", False, "use_regex"),
        ("pre_tokenizer.novelty", 1, "unknown setting"),
        ("added_tokens", [added("ab", single_word=True)], "single_word"),
        ("added_tokens", [added("ab"), added("ab", normalized=True)], "repeat"),
        ("added_tokens", [added("x" * 2000)], "too long"),
        ("added_tokens", [added("ab", rstrip=True), added(" c")], "strips white space"),
        ("added_tokens", [added("\ud800")], "malformed"),
        ("added_tokens", ["<s>"], "malformed"),
        ("novelty", 1, "unknown setting"),
        ("model", None, "malformed"),
        ("model", {"vocab": {}}, "not BPE"),
        ("model.type", "Unigram", "Unigram"),
        ("model.novelty", 1, "unknown setting"),
        ("model.dropout", 0.1, "dropout"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.continuing_subword_prefix", "##", "continuing_subword_prefix"),
        ("model.vocab", [], "malformed"),
        ("model.vocab.new", 0, "share an id"),
        ("model.vocab.new", -1, "ids outside"),
        ("model.vocab.new", 2**21 - 1, "ids outside"),
        ("model.vocab.new", 300.0, "malformed"),
        ("model.merges", lambda merges: [*merges, merges[0]], "twice"),
        ("model.merges", [["b", "a"]], "not in its vocabulary"),
        ("model.merges", None, "malformed"),
        ("model.merges", ["a b ab", "c"], "malformed"),
        ("model.merges", ["a b", ["ab", "c"]], "malformed"),
        ("model.merges", ["#version a"], "malformed"),
        ("model.merges", [["a", "b", "c"]], "malformed"),
        ("model.merges", [["a", ""]], "malformed"),
        ("model.merges", [["a", 1]], "malformed"),
    ],
)
def test_near_misses_are_declined(changed, path, value, reason):
    with pytest.raises(Declined, match=reason):
        recognise(changed(path, value), parse_special=False)


@pytest.mark.parametrize("option", [{"unk_token": "a"}, {"byte_fallback": True}])
def test_a_missing_byte_that_is_replaced_is_declined(option):
    with pytest.raises(Declined, match="replaces 1 bytes"):
        recognise(byte_spec([], missing="z", **option), parse_special=False)


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("normalizer", NFC, "after this normalizer"),
        ("pre_tokenizer", None, "after this normalizer"),
        ("pre_tokenizer", metaspace("first", False) | {"replacement": "_"}, "replacement"),
        ("pre_tokenizer", sequence(DIGITS, metaspace("first", False)), "Digits"),
        ("model.byte_fallback", False, "byte_fallback"),
        ("model.ignore_merges", True, "ignore_merges"),
        ("model.vocab", lambda vocab: {key: vocab[key] for key in vocab.keys() - {"<0xE4>"}}, "no <0xE4>"),
        ("model.vocab", lambda vocab: {key: vocab[key] for key in vocab.keys() - {"▁"}}, "no ▁"),
        ("model.merges", [["a", "<0x0A>"]], "fall back"),
    ],
)
def test_near_misses_of_sentencepiece_are_declined(changed, path, value, reason):
    spec = changed(path, value, character_spec(["a", "a<0x0A>"], [], "mistral"))
    with pytest.raises(Declined, match=reason):
        recognise(spec, parse_special=False)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("normalizer", {"type": "Sequence", "normalizers": []}),
        ("pre_tokenizer", sequence(BYTE_LEVEL | {"use_regex": True})),
        ("added_tokens", [added("c a", **dict.fromkeys(FLAGS, True))]),
        ("added_tokens", [added("bc", special=True)]),
        ("model.byte_fallback", True),
        ("truncation", {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}),
        ("post_processor", {"type": "BertProcessing", "sep": ["a", 1], "cls": ["b", 2]}),
        ("model.dropout", 0.0),
        ("model.unk_token", "a"),
        ("model.merges", ["a b", "ab c"]),
    ],
)
def test_settings_without_effect_are_accepted(pair_of, changed, path, value):
    pair_of(changed(path, value)).check(["abc ab  c a  abcabc"])


def test_a_pipeline_can_be_sent_to_another_process(buffers):
    spec = byte_spec([("a", "b")])
    engine = Tables(pickle.loads(pickle.dumps(recognise(spec, parse_special=False))))
    ids, _ = engine.encoder(np.uint16, None, None).encode(*buffers(["ab"]))
    assert ids.tolist() == [spec["model"]["vocab"]["ab"]]
