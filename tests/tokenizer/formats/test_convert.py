"""`tokenizer convert`, and building with what it writes."""

import json
import random
import shlex
from contextlib import suppress

import pytest
import tiktoken
from support import write_jsonl
from tiktoken.load import load_tiktoken_bpe

import tokbin
from tests.tokenizer.formats.vocabularies import ids_of, random_texts, ranks_of, write_ranks
from tokbin.cli import run
from tokbin.errors import Code
from tokbin.tokenizer.formats.byte_level import byte_level_spec
from tokbin.tokenizer.formats.convert import convert
from tokbin.tokenizer.loading import TokenizerFiles, fetch

RANKS = ranks_of(b"ab", b"bc", b"abc")
MERGES = [(b"a", b"b"), (b"b", b"c"), (b"ab", b"c")]


def small(tokens=RANKS, merges=MERGES, pattern="gpt2", parts=None, **options):
    return TokenizerFiles.of("small", byte_level_spec(tokens, merges, pattern, {}, **options) | (parts or {}))


@pytest.mark.parametrize(
    ("to", "pattern"),
    [("json", "gpt2"), ("folder", "o200k"), ("tiktoken", r"\S+|\s"), ("tbm", "none"), ("pruned", "deepseek")],
)
def test_what_is_written_loads_with_the_same_ids(tmp_path, to, pattern):
    files = TokenizerFiles.of("small", byte_level_spec(RANKS, MERGES, pattern, {"<|end|>": 270}))
    result = convert(files, tmp_path / "out", to=to)
    again = fetch(result.path, pattern=result.split_pattern, special_tokens=result.special_tokens)
    assert result.vocab_size == 271
    assert ids_of(again, ["abc bc<|end|>"], parse_special=True) == [[258, 32, 257, 270]]


def test_a_tiktoken_file_is_exact_or_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    rng, written = random.Random(0), 0
    texts = random_texts(rng, "ab", 100, longest=9)
    for _ in range(40):
        tokens, merges = [b"a", b"b"], []
        for _ in range(5):
            if (merge := (rng.choice(tokens), rng.choice(tokens))) not in merges:
                merges.append(merge)
                tokens.append(b"".join(merge))
        ranks = ranks_of(*dict.fromkeys(tokens[2:]))
        files = small(ranks, merges, ignore_merges=rng.random() < 0.5)
        with suppress(tokbin.ConfigError):
            path = convert(files, tmp_path / "a.tiktoken", overwrite=True).path
            ranks = load_tiktoken_bpe(str(path))
            oracle = tiktoken.Encoding("small", pat_str=".+", mergeable_ranks=ranks, special_tokens={})
            assert list(map(oracle.encode_ordinary, texts)) == ids_of(files, texts)
            written += 1
    assert 10 < written < 40


PRUNED = {"tokens": ranks_of(b"bc", b"abc"), "internal": [b"ab"]}
ADDED = {"id": 259, "content": "<t>", "special": False, "normalized": False}
ADDED |= dict.fromkeys(("single_word", "lstrip", "rstrip"), False)


@pytest.mark.parametrize(
    ("to", "options", "why"),
    [
        ("tiktoken", PRUNED, "Pruned BPE"),
        ("tbm", PRUNED, "Pruned BPE"),
        ("tiktoken", {"merges": [(b"b", b"c"), (b"a", b"b"), (b"a", b"bc")]}, "order of the ids"),
        ("tbm", {"merges": [(b"b", b"c"), (b"a", b"b"), (b"a", b"bc")]}, "do not follow"),
        ("tiktoken", {"tokens": RANKS | {b"xyz": 259}}, "never gives its token b'xyz'"),
        ("tbm", {"tokens": RANKS | {b"xyz": 259}}, "no merging makes 1"),
        ("pruned", {"tokens": RANKS | {b"xyz": 259}}, "one merge"),
        ("tbm", {"tokens": RANKS | {b"z": 259}}, "ids 0 to 255"),
        ("pruned", {"tokens": RANKS | {b"z": 259}}, "their own ids"),
        ("tiktoken", {"parts": {"normalizer": {"type": "NFC"}}}, "normalizer"),
        ("tiktoken", {"parts": {"added_tokens": [ADDED]}}, "not special"),
        ("tiktoken", {"pattern": r"\p{L}+|\s"}, "rest would be dropped"),
        ("tbm", {"pattern": r"\p{L}+|\s", "drops_unmatched": True}, "rest would be kept"),
        ("pruned", {"pattern": r"\p{L}+|\s", "drops_unmatched": True}, "rest would be kept"),
        ("tbm", {"parts": {"pre_tokenizer": {"type": "Whitespace"}}}, "not byte-level"),
    ],
)
def test_a_format_that_cannot_hold_it_says_why(tmp_path, to, options, why):
    with pytest.raises(tokbin.ConfigError, match=why) as caught:
        convert(small(**options), tmp_path / "out", to=to)
    assert caught.value.code == Code.CANNOT_CONVERT
    assert not (tmp_path / "out").exists()


def test_the_fewest_tokens_encoder_is_recorded_or_else_called_for(cli, capsys, tmp_path):
    saved = tokbin.Tokenizer.load(small(), fewest_tokens=True).save(tmp_path / "saved")
    assert not cli("tokenizer", "convert", saved, tmp_path / "folder")["result"]["fewest_tokens"]
    assert fetch(tmp_path / "folder").takes_fewest
    assert run(["tokenizer", "convert", str(saved), str(tmp_path / "a.tbm")]) == 0
    assert "--fewest-tokens" in capsys.readouterr().out


def test_nothing_is_overwritten_unasked(cli, tiny, tmp_path):
    (tmp_path / "tokenizer.json").write_text("mine")
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    for name in ("", "tokenizer.json", "folder.json", "file"):
        assert cli("tokenizer", "convert", tiny, tmp_path / name)["error"]["code"] == Code.TARGET_EXISTS
    assert (tmp_path / "tokenizer.json").read_text() == "mine"
    assert not (tmp_path / "tokenizer_config.json").exists()
    assert cli("tokenizer", "convert", tiny, tmp_path, "--overwrite")["result"]["format"] == "folder"
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["eos_token"] == "<|endoftext|>"


def test_the_printed_flags_build_the_same_source(cli, capsys, tiny, tmp_path, texts):
    path, inputs = tmp_path / "tiny.tiktoken", write_jsonl(tmp_path / "a.jsonl", texts[:30])
    assert run(["tokenizer", "convert", tiny, str(path)]) == 0
    flags = shlex.split(capsys.readouterr().out.partition("load it with:")[2])
    assert cli("build", tmp_path / "new", "--from", inputs, "--tokenizer", path, *flags)["exit_code"] == 0
    tokbin.build(tmp_path / "old", inputs, tiny)
    assert list(tokbin.read_source(tmp_path / "new")[:]) == list(tokbin.read_source(tmp_path / "old")[:])


def test_python_takes_the_pattern_and_special_tokens(tmp_path):
    path = write_ranks(tmp_path / "a.tiktoken", RANKS)
    options = {"split_pattern": "llama3", "special_tokens": ["<|endoftext|>"]}
    tokbin.build(tmp_path / "built", write_jsonl(tmp_path / "a.jsonl", ["abc bc"]), path, **options)
    tokbin.Dataset(tmp_path).write("written", ["abc bc"], path, **options)
    for name in ("built", "written"):
        assert list(tokbin.read_source(tmp_path / name)[:]) == [258, 32, 257, 259]


@pytest.mark.parametrize(
    "flags", [["--special", "a=-1"], ["--special", "<a>", "--special", "<a>=300"], ["--special", ""]]
)
def test_a_bad_special_flag_is_refused(cli, tmp_path, flags):
    path = write_ranks(tmp_path / "a.tiktoken", RANKS)
    document = cli("tokenizer", "convert", path, tmp_path / "out", "--split-pattern", "gpt2", *flags)
    assert document["error"]["code"] == Code.BAD_ARGUMENT
