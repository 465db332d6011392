"""Telling what kind of tokenizer a path names, and building from one whose tables are ready."""

import pickle
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest
from support import ROOT, shard_hashes, write_jsonl

import tokbin
from tests.native.pipelines import byte_spec
from tests.tokenizer.cases import as_files, files_of, no_parsing, pruned, with_special
from tokbin import Tokenizer
from tokbin.format.settings import Settings
from tokbin.tokenizer.loading import load_for_build


@pytest.mark.parametrize("start", [b"AA== 0\n", b"TinyBPE Model v1\n", b"0\t(-1, -1)"])
def test_a_pattern_is_never_guessed(tmp_path, start):
    (tmp_path / "model").write_bytes(start)
    with pytest.raises(tokbin.ConfigError, match="needs a split pattern"):
        Tokenizer.load(tmp_path / "model")


@pytest.mark.parametrize("option", [{"pattern": "gpt2"}, {"special_tokens": ["<a>"]}, {"revision": "main"}])
def test_an_option_that_would_have_no_effect_is_refused(tiny, option):
    with pytest.raises(tokbin.ConfigError, match="must be left out"):
        Tokenizer.load(tiny, **option)


def test_a_sentencepiece_model_is_called_one(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02")
    with pytest.raises(tokbin.ConfigError, match="it is a SentencePiece model"):
        Tokenizer.load(tmp_path)


def gappy():
    """It drops the byte "z", a merge makes its special token "ab", and none makes "cd"."""
    spec = byte_spec([("a", "b")], ["cd"], missing="z")
    return as_files(with_special(spec, "</s>", "<s>", "ab"))


def outcome(out, tokenizer, **options):
    """All that a build stores and says."""
    path = out.parent / "a.jsonl"
    if not path.exists():
        write_jsonl(path, ["abcd z ab", "<s>the é</s>", "a 雨 cd"])
    try:
        result = tokbin.build(out, path, tokenizer, **options)
    except tokbin.ConfigError as error:
        return str(error)
    stored = {file.name: file.read_bytes() for file in out.glob("*/*/tokenizer*.json")}
    assert len(stored) == 2
    return result.build, result.issues, tokbin.read_source(out).meta.vocabulary, stored, shard_hashes(out)


@pytest.mark.parametrize(
    ("files", "saved_with", "options"),
    [
        (gappy(), {}, {}),
        (gappy(), {}, {"eos": False, "dtype": "uint32"}),
        (gappy(), {}, {"bos": True, "bos_token": "cd", "eos_token": "a"}),
        (gappy(), {}, {"eos_token": "<absent>"}),
        (gappy(), {}, {"dtype": "uint8"}),
        (gappy(), {"parse_special": True}, {"parse_special": True, "bos": True}),
        (gappy(), {}, {"parse_special": True}),
        (gappy(), {}, {"engine": "tokenizers"}),
        (files_of("sentencepiece"), {}, {"engine": "native"}),
        (pruned(), {}, {"bos": True}),
        (pruned(), {"fewest_tokens": True}, {"fewest_tokens": True}),
        (pruned(), {"fewest_tokens": True}, {}),
        (pruned(), {}, {"fewest_tokens": True}),
    ],
)
def test_a_build_from_ready_tables_equals_one_from_the_json(tmp_path, files, saved_with, options):
    loaded = Tokenizer.load(files, **saved_with)
    folder = loaded.save(tmp_path / "saved")
    (folder / "chat_template.jinja").write_text("{{ eos_token }}")
    plain = shutil.copytree(folder, tmp_path / "plain/saved", ignore=shutil.ignore_patterns("*.tokbin"))
    compiled = folder / "tokenizer.tokbin"
    fits = options.get("engine") != "tokenizers" and all(
        options.get(name) == saved_with.get(name) for name in ("parse_special", "fewest_tokens")
    )
    pairs = [(loaded, files.taking_fewest("fewest_tokens" in saved_with)), (folder, plain)]
    for number, (ready, slow) in enumerate([*pairs, (compiled, Tokenizer.load(compiled).files)]):
        with no_parsing() if fits else nullcontext():
            found = outcome(tmp_path / f"ready{number}", ready, **options)
        assert found == outcome(tmp_path / f"slow{number}", slow, **options)


def test_a_build_takes_a_compiled_file_of_0_2_0(tmp_path):
    compiled = ROOT / "tests/data/release-0.2.0/compiled/tokenizer.tokbin"
    files = Tokenizer.load(compiled).files
    assert outcome(tmp_path / "a", compiled, eos_token="a") == outcome(tmp_path / "b", files, eos_token="a")


@pytest.mark.parametrize("harm", ["damaged", "stale"])
def test_a_build_passes_over_a_compiled_file_that_a_folder_can_do_without(file, tmp_path, harm):
    if harm == "damaged":
        file.write_bytes(b"")
    else:
        file.with_name("tokenizer.json").write_bytes(gappy().data)
    found = outcome(tmp_path / "a", file.parent, eos_token="a")
    assert found == outcome(tmp_path / "b", file.with_name("tokenizer.json"), eos_token="a")


def test_a_worker_gets_little_and_does_not_import_tokenizers(file, tiny):
    program = """
import pickle, sys
from tokbin.native.strings import Strings
loaded, texts = pickle.load(sys.stdin.buffer), Strings.of([b"a"])
ids, ends = loaded.encoder().encode(texts.data, texts.offsets)
print(ids.tolist(), loaded.count_special_ids(texts, ids, ends), loaded.engine_version.name)
assert "tokenizers" not in sys.modules
"""
    for source in (tiny, file):
        loaded = load_for_build(source, Settings())
        size = len(pickle.dumps(loaded))
        assert loaded.difference("a", [66, 0]) is None and loaded.files.spec and loaded.tokens
        sent = pickle.dumps(loaded)
        assert len(sent) == size
        assert subprocess.check_output([sys.executable, "-c", program], input=sent) == b"[66, 0] {} native\n"


def test_loading_changes_no_global_state(gpt2):
    program = """
import gc, logging, os, sys, warnings
import huggingface_hub.file_download, numpy, tokenizers

def state():
    level = logging.getLogger("huggingface_hub").level
    return level, gc.get_threshold(), dict(os.environ), warnings.filters[:]

before = state()
gc.disable = gc.enable = None  # not even for a while, since other threads would see it
import tokbin
tokbin.Tokenizer.load("openai-community/gpt2").encode_batch(["a", "b"])
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
