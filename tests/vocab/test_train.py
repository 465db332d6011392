"""Training from files: the tokenizer that comes out, wherever it runs, and bad arguments."""

from collections import Counter
from pathlib import Path

import pytest
import tokenizers
from support import documents, expected_ids, fails, upload, write_bytes

import tokbin
from tests.vocab.trainings import N, files, stored_counts
from tokbin import ConfigError, train_tokenizer
from tokbin.cli import progress, run
from tokbin.errors import Code
from tokbin.tokenizer.formats.split_patterns import FAMILIES


@pytest.mark.parametrize("family", [*FAMILIES, "llama3"])
def test_the_folder_loads_in_tokenizers_and_runs_on_the_kernel(tmp_path, data, texts, family):
    result = train_tokenizer(tmp_path / "tok", data, N, split_pattern=family, unit_size="8K")
    path = str(tmp_path / "tok/tokenizer.json")
    library = tokenizers.Tokenizer.from_file(path)
    assert sorted(library.get_vocab().values()) == list(range(N))
    pieces = (
        text[start:end] for text in texts for _, (start, end) in library.pre_tokenizer.pre_tokenize_str(text)
    )
    assert stored_counts(result.checkpoint) == Counter(pieces)
    assert result.n_text_bytes == len("".join(texts).encode())

    tokbin.build(tmp_path / "out", data, result.path, engine="native")
    ids = documents(tmp_path / "out")
    assert ids == expected_ids(path, texts) and ids[0][-1] == N - 1
    assert [library.decode(each) for each in ids] == texts


def test_workers_units_and_storage_change_no_byte(anywhere, data, undisturbed):
    inputs = upload(data, f"{anywhere}/data")
    train_tokenizer(f"{anywhere}/tok", inputs, N, workers=3, unit_size="16K")
    assert files(f"{anywhere}/tok") == undisturbed


def test_its_own_files_are_no_input(data, undisturbed):
    train_tokenizer(data / "tok", data, 300)
    result = train_tokenizer(data / "tok", data, N, overwrite=True)
    assert result.executor is None and files(result.path) == undisturbed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"special_tokens": ["<a>=999"]}, "without ids"),
        ({"special_tokens": {"<a>": 3}}, "without ids"),
        ({"vocab_size": 256}, "from 257 (256 bytes and 1 special)"),
        ({"special_tokens": ["<a>", "<a>"]}, "given once"),
        ({"special_tokens": "a"}, "--special"),
        ({"special_tokens": [None]}, "--special"),
        ({"split_pattern": r"\w+"}, "cl100k"),
        ({"sample": "much"}, "--sample"),
        ({"sample": 0}, "--sample"),
        ({"sample": 1.5}, "--sample"),
        ({"valid": 0.1}, "a setting"),
        ({"checkpoint": "tok/counts"}, "outside"),
    ],
)
def test_bad_arguments(tmp_path, data, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with fails(ConfigError, Code.BAD_ARGUMENT, words):
        train_tokenizer("tok", data, **{"vocab_size": N} | options)
    assert not Path("tok").exists()


def test_the_command_takes_input_flags_and_logs_each_stage(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 1e-9)
    path = write_bytes(tmp_path / "a.md", "café au lait\n\nthé".encode("cp1252"))
    flags = r"--format text --separator \n\n --encoding cp1252 --vocab-size 262 --special <a> --special <b>"
    assert run(["tokenizer", "train", str(tmp_path / "tok"), "--from", str(path), *flags.split()]) == 0
    printed = capsys.readouterr()
    assert "100% of 4 merges" in printed.err and "EOS is '<a>'" in printed.err and "262 tokens" in printed.out
    assert stored_counts(tmp_path / "tok.checkpoint") == {"café": 1, " au": 1, " lait": 1, "thé": 1}


# Last, since the tests after it would take its Ray.
def test_ray_changes_no_byte(tmp_path, data, undisturbed, local_ray):
    assert train_tokenizer(tmp_path / "tok", data, N, unit_size="8K").executor == "ray"
    assert files(tmp_path / "tok") == undisturbed
