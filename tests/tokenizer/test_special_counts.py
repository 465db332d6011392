"""Special ids, unknown tokens and dropped text within documents are counted or remarked on."""

import json
import random

import pytest
from support import documents, shard_hashes, write_jsonl

import tokbin
from tests.native.pipelines import FLAGS, SPLITS, byte_spec, character_spec
from tokbin.errors import Code, DataQualityWarning
from tokbin.format.settings import Settings
from tokbin.tokenizer.loading import TokenizerFiles, load_for_build

T5 = "google-t5/t5-small"


def with_specials(spec, *tokens):
    size = len(spec["model"]["vocab"])
    added = [{"id": size + n, "content": token, **FLAGS, "special": True} for n, token in enumerate(tokens)]
    for entry in added:
        entry["id"] = spec["model"]["vocab"].get(entry["content"], entry["id"])
    return TokenizerFiles("made.json", json.dumps(spec | {"added_tokens": added}).encode())


def build(folder, texts, tokenizer, **options):
    """What was counted, and the level and count of each thing said about it."""
    result = tokbin.build(folder / "out", write_jsonl(folder / "a.jsonl", texts), tokenizer, **options)
    codes = (Code.SPECIAL_IN_TEXT, Code.UNKNOWN_TOKENS, Code.SPECIAL_DOUBLED)
    return result.stats.counted, [
        (issue.level, issue.count) for issue in result.issues if issue.code in codes
    ]


def test_t5_makes_special_ids_of_plain_text(tmp_path):
    counted, said = build(tmp_path, ["a</s>b", "clean", "<pad> <pad> <pad>", "雨 and 雨"], T5)
    assert counted == {"eos-in-text": 1, "special-in-text": 3, "unknown-token": 2}
    assert said == [("info", 2), ("info", 3), ("warning", 1)]
    assert [ids.count(1) for ids in documents(tmp_path / "out")] == [2, 1, 1, 1]


def test_parsed_specials_do_not_count(tmp_path):
    # T5's normalizer makes "</s>" of the full-width spelling, which nobody asked to have parsed.
    counted, _ = build(tmp_path, ["a</s>b <pad> <unk> 雨", "a ＜/s＞ b"], T5, parse_special=True)
    assert counted == {"eos-in-text": 1, "unknown-token": 1}


def test_a_writer_counts_unknown_tokens_and_warns_of_eos(tmp_path):
    model = {"type": "WordLevel", "vocab": {"?": 0, "</s>": 1, "a": 2}, "unk_token": "?"}
    files = with_specials({"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}})
    with pytest.warns(DataQualityWarning, match="1 EOS id"):
        result = tokbin.Dataset(tmp_path).write("out", ["a b c", "</s> a"], files)
    assert result.stats.counted == {"eos-in-text": 1, "unknown-token": 2}
    assert documents(tmp_path / "out") == [[2, 0, 0, 1], [1, 2, 1]]


@pytest.mark.parametrize(
    ("spec", "framed"),
    [
        (byte_spec([("a", "b"), ("c", "d")]), True),
        (byte_spec([], ["ab", "cd"], SPLITS["cl100k"], ignore_merges=True), False),
    ],
)
def test_both_engines_count_the_same(tmp_path, spec, framed):
    rng = random.Random(0)
    texts = ["\n".join(rng.choices(["ab", "cd", "x"], k=rng.randint(1, 4))) for _ in range(200)]
    n_eos, n_other = (sum(text.count(token) for text in texts) for token in ("ab", "cd"))
    options = {"bos": True, "bos_token": "cd", "eos_token": "ab"} if framed else {"eos": False}
    expected = (
        {"eos-in-text": n_eos, "special-in-text": n_other} if framed else {"special-in-text": n_eos + n_other}
    )
    options |= {"valid": 0.3, "shard_size": "1K"}
    for engine in ("native", "tokenizers"):
        counted, _ = build(
            tmp_path / engine, texts, with_specials(spec, "ab", "cd"), engine=engine, **options
        )
        assert counted == expected
    assert shard_hashes(tmp_path / "native/out") == shard_hashes(tmp_path / "tokenizers/out")


def test_ids_are_not_scanned_where_no_text_gives_a_special_one(gpt2):
    llama3 = byte_spec([("a", "b")], [], SPLITS["cl100k"], ignore_merges=True)
    llama2 = character_spec("ab", [("a", "b")], "llama2")
    vocab = llama2["model"]["vocab"]
    for token in ("<unk>", "</s>"):
        vocab.setdefault(token, len(vocab))
    llama2["model"]["unk_token"] = "<unk>"
    for files in (
        gpt2,
        with_specials(llama3, "<|end_of_text|>"),
        with_specials(llama2, "<unk>", "</s>"),
    ):
        assert load_for_build(files, Settings(), "tokenizers").special_counter.kinds == {}


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_a_text_that_brings_its_own_bos_or_eos_keeps_it(tmp_path, tiny, engine):
    texts = ["a<|endoftext|>", "<s>a<|endoftext|>", "a<|endoftext|><s>a"]
    counted, said = build(tmp_path / "both", texts, tiny, engine=engine, parse_special=True, bos=True)
    assert documents(tmp_path / "both/out") == [[1, 66, 0, 0], [1, 1, 66, 0, 0], [1, 66, 0, 1, 66, 0]]
    assert counted == {"doubled-bos": 1, "doubled-eos": 2} and said == [("warning", 1), ("warning", 2)]
    assert build(tmp_path / "none", texts, tiny, engine=engine, parse_special=True, eos=False) == ({}, [])
    assert documents(tmp_path / "none/out") == [[66, 0], [1, 66, 0], [66, 0, 1, 66]]


def test_a_text_that_is_dropped_whole_doubles_nothing(tmp_path):
    spec = {"version": "1.0", "model": {"type": "BPE", "vocab": {"a": 0, "</s>": 1}, "merges": []}}
    files = with_specials(spec, "</s>")
    assert "drops characters outside its vocabulary" in str(tokbin.Tokenizer.load(files).issues)
    assert build(tmp_path, ["b", "a", "b"], files, parse_special=True) == ({}, [])
    assert documents(tmp_path / "out") == [[1], [0, 1], [1]]
