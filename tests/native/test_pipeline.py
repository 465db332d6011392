"""A pipeline is recognised exactly or declined."""

import pickle

import numpy as np
import pytest

from tokbin.tokenizer.pipeline import Declined, recognise

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
SPLIT = {"type": "Split", "pattern": {"Regex": r"\p{N}{1,3}"}, "behavior": "Isolated", "invert": False}


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


@pytest.fixture
def changed(spec_with):
    def change(path, value):
        spec = part = spec_with([("a", "b"), ("ab", "c")], extra_tokens=["#version", "#versiona"])
        *parents, key = path.split(".")
        for parent in parents:
            part = part[parent]
        part[key] = value(part[key]) if callable(value) else value
        return spec

    return change


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("normalizer", {"type": "NFC"}, r"it has a normalizer \(NFC\)"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}, "Lowercase"),
        ("normalizer", "NFC", "malformed"),
        ("pre_tokenizer", None, r"pre-tokenizer \(none\)"),
        ("pre_tokenizer", sequence({"type": "Digits", "individual_digits": True}, BYTE_LEVEL), "Digits"),
        ("pre_tokenizer", sequence(SPLIT, BYTE_LEVEL | {"use_regex": False}), "Split"),
        ("pre_tokenizer", sequence(BYTE_LEVEL, BYTE_LEVEL), "not GPT-2's"),
        ("pre_tokenizer.use_regex", False, "use_regex"),
        ("pre_tokenizer.add_prefix_space", True, "add_prefix_space"),
        ("pre_tokenizer.novelty", 1, "unknown setting"),
        ("added_tokens", [{"id": 300, "content": "  ", "special": False, **FLAGS}], "not special"),
        ("added_tokens", ["<s>"], "malformed"),
        ("novelty", 1, "unknown setting"),
        ("model", None, "malformed"),
        ("model", {"vocab": {}}, "not BPE"),
        ("model.type", "Unigram", "Unigram"),
        ("model.novelty", 1, "unknown setting"),
        ("model.dropout", 0.1, "dropout"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.continuing_subword_prefix", "##", "continuing_subword_prefix"),
        ("model.byte_fallback", True, "byte_fallback"),
        ("model.ignore_merges", True, "ignore_merges"),
        ("model.vocab", [], "malformed"),
        (
            "model.vocab",
            lambda vocab: {token: vocab[token] for token in vocab.keys() - {"Ā"}},
            "1 of the 256",
        ),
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


def test_parsing_special_tokens_is_declined(spec_with):
    with pytest.raises(Declined, match="special tokens"):
        recognise(spec_with([]), parse_special=True)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("normalizer", {"type": "Sequence", "normalizers": []}),
        ("pre_tokenizer", sequence(BYTE_LEVEL | {"use_regex": True})),
        ("added_tokens", [{"id": 260, "content": "c a", "special": True, **dict.fromkeys(FLAGS, True)}]),
        ("added_tokens", [{"id": 260, "content": "bc", "special": True, **FLAGS}]),
        ("truncation", {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}),
        ("post_processor", {"type": "BertProcessing", "sep": ["a", 1], "cls": ["b", 2]}),
        ("model.dropout", 0.0),
        ("model.unk_token", "a"),
        ("model.merges", ["a b", "ab c"]),
    ],
)
def test_settings_without_effect_are_accepted(pair_of, changed, path, value):
    pair_of(changed(path, value)).check(["abc ab  c a  abcabc"])


def test_a_pipeline_can_be_sent_to_another_process(spec_with):
    pipeline = recognise(spec_with([("a", "b")]), parse_special=False)
    np.testing.assert_equal(vars(pickle.loads(pickle.dumps(pipeline))), vars(pipeline))
