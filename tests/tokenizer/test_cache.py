import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import write_jsonl

import tokbin
from tokbin import native
from tokbin.tokenizer import agreement, cache, compiling, reference


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache, which takes even the tiny tokenizer."""
    monkeypatch.setenv("TOKBIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LEAST_JSON_BYTES", 0)
    return tmp_path / "cache/tokenizers"


@pytest.fixture
def build(tmp_path, texts, tiny):
    """Gives all that a user could see of a new build, but the times."""
    path, target = write_jsonl(tmp_path / "a.jsonl", texts[:40]), tmp_path / "web"

    def run(tokenizer=tiny):
        shutil.rmtree(target, ignore_errors=True)
        seen = []
        tokbin.build(target, path, tokenizer, observer=seen.append)
        files = {file: file.read_bytes() for file in target.rglob("*") if file.is_file()}
        return files, [each for each in seen if isinstance(each, tokbin.Issue)]

    return run


def test_a_second_build_is_the_same_without_compiling_or_loading_the_library(folder, build, monkeypatch):
    first = build()
    monkeypatch.delattr(compiling, "compile_files")
    if not reference.IS_1X:
        monkeypatch.delattr(reference, "Reference")
    assert build() == first


@pytest.mark.skipif(reference.IS_1X, reason="its models cannot be exchanged")
def test_a_build_from_a_saved_folder_uses_the_cache(folder, build, tmp_path, tiny, monkeypatch):
    saved = tokbin.Tokenizer.load(tiny).save(tmp_path / "saved")
    with monkeypatch.context() as patch:
        patch.delattr(reference, "Reference")
        first = build(saved)
    shutil.rmtree(folder)
    assert build(saved) == first


def test_a_tilde_that_no_shell_expanded_is_the_home(folder, tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOKBIN_CACHE", "~/cache")
    tokbin.Tokenizer.load(tiny)
    assert len(list(folder.iterdir())) == 1


def test_the_name_and_the_configs_are_not_those_of_the_first_load(folder, tmp_path, tiny):
    tokbin.Tokenizer.load(tiny)
    (other := tmp_path / "other").mkdir()
    shutil.copy(tiny, other / "tokenizer.json")
    config = {"eos_token": "a", "added_tokens_decoder": {"400": {"content": "<new>"}}}
    (other / "tokenizer_config.json").write_text(json.dumps(config))
    cached = tokbin.Tokenizer.load(other)
    shutil.rmtree(folder)
    fresh = tokbin.Tokenizer.load(other)
    assert (repr(cached), cached.eos_id, cached.issues) == (repr(fresh), fresh.vocab["a"], fresh.issues)
    assert pickle.loads(pickle.dumps(cached))("Hello, world").ids == fresh("Hello, world").ids  # as to Ray
    for name in ("tokenizer.json", "tokenizer_config.json", "tokenizer.tokbin"):
        one, two = (tok.save(tmp_path / str(id(tok))) / name for tok in (cached, fresh))
        assert one.read_bytes() == two.read_bytes()


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry.write_bytes(entry.read_bytes()[:-9]),
        lambda entry: entry.write_bytes(entry.read_bytes().replace(b"endoftext", b"endofnext")),
        lambda entry: entry.chmod(0o666),
    ],
    ids=["short", "altered", "open to others"],
)
def test_a_bad_entry_is_made_again(folder, build, damage):
    first = build()
    (entry,) = folder.iterdir()
    damage(entry)
    before = entry.stat().st_ino
    assert build() == first
    assert entry.stat().st_ino != before


def test_a_cache_that_cannot_be_written_changes_nothing(folder, build):
    first = build()
    shutil.rmtree(folder)
    folder.write_text("a file in the folder's place")
    assert build() == first


def test_options_content_and_versions_each_have_an_entry(folder, tiny, edited, monkeypatch):
    assert len(tokbin.Tokenizer.load(tiny)("<|endoftext|>")) > 1
    assert len(tokbin.Tokenizer.load(tiny, parse_special=True)("<|endoftext|>")) == 1
    tokbin.Tokenizer.load(tiny, fewest_tokens=True)
    tokbin.Tokenizer.load(edited(lambda spec: spec["model"]["merges"].pop()))
    assert tokbin.Tokenizer.load(tiny, engine="tokenizers").engine == "tokenizers"
    monkeypatch.setattr(cache, "_versions", cache._versions.__wrapped__)
    monkeypatch.setattr(reference, "VERSION", "0.99")
    tokbin.Tokenizer.load(tiny)
    assert len(list(folder.iterdir())) == 5


def test_writers_at_once_leave_one_whole_entry(folder, tiny, monkeypatch):
    with ThreadPoolExecutor(6) as pool:
        (ids,) = set(pool.map(lambda _: tuple(tokbin.Tokenizer.load(tiny)("Hello").ids), range(6)))
    monkeypatch.delattr(compiling, "compile_files")
    assert tuple(tokbin.Tokenizer.load(tiny)("Hello").ids) == ids
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_entry_goes_first(folder, tiny, edited, monkeypatch):
    tokbin.Tokenizer.load(tiny)
    (kept,) = folder.iterdir()
    monkeypatch.setattr(cache, "MOST_BYTES", kept.stat().st_size * 5 // 2)
    for number in (1, 2):
        tokbin.Tokenizer.load(tiny)
        tokbin.Tokenizer.load(edited(lambda spec, n=number: spec["model"]["merges"].pop(-n)))
    assert len(list(folder.iterdir())) == 2
    assert kept.exists()


def test_a_wrong_kernel_is_never_kept_and_is_stopped_when_it_was(folder, build, tmp_path, monkeypatch):
    encode = native.Encoder.encode

    def wrongly(self, data, offsets):
        ids, ends = encode(self, data, offsets)
        return ids ^ 1, ends

    for n_entries in (0, 1):
        with monkeypatch.context() as patch, pytest.raises(tokbin.CompatibilityError, match="disagree"):
            patch.setattr(native.Encoder, "encode", wrongly)
            build()
        assert not (tmp_path / "web/meta.json").exists()
        assert len(list(folder.glob("*"))) == n_entries
        build()


@pytest.mark.skipif(reference.IS_1X, reason="its models cannot be exchanged")
def test_part_of_a_vocabulary_gives_the_ids_of_the_whole(folder, gpt2):
    whole, part = (tokbin.Tokenizer.load(gpt2, parse_special=True)._loaded for _ in range(2))
    for text in agreement.probe_texts(whole.files.spec):
        assert part.excerpts.encode(text) == whole.library.encode_one(text)
