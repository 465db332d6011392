"""Other libraries' objects, and the Hub's cache."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import tokenizers

import tokbin
from tests.tokenizer.formats.vocabularies import ids_of
from tokbin.format.settings import Settings
from tokbin.tokenizer.files import fetch
from tokbin.tokenizer.recipe import prepare
from tokbin.tokenizer.reference import IS_1X


def test_objects_give_the_ids_of_their_file(tiny, texts):
    library = tokenizers.Tokenizer.from_file(tiny)
    for each in (library, library.compile() if IS_1X else library, SimpleNamespace(files=fetch(tiny))):
        assert ids_of(fetch(each), texts[:20]) == ids_of(fetch(tiny), texts[:20])


@pytest.mark.skipif(IS_1X, reason="transformers needs tokenizers 0.x")
def test_transformers_loads_a_converted_folder_and_its_roles_come_back(cli, folder_with, tmp_path, texts):
    from transformers import PreTrainedTokenizerFast

    config = {"eos_token": {"content": "<stop>"}, "pad_token": "<fill>", "unk_token": "<absent>"}
    folder = folder_with(more=["<stop>", "<fill>"], configs={"tokenizer_config.json": config})
    assert cli("tokenizer", "convert", folder, tmp_path / "out")["exit_code"] == 0
    theirs = PreTrainedTokenizerFast.from_pretrained(tmp_path / "out")
    assert (theirs.eos_token_id, theirs.pad_token_id, theirs.bos_token_id, len(theirs)) == (400, 401, 1, 402)
    assert theirs(texts[:20])["input_ids"] == ids_of(fetch(folder), texts[:20], parse_special=True)

    theirs.eos_token = "<fill>"
    files = fetch(theirs)
    assert prepare(files, Settings()).vocabulary.eos_id == 401
    assert files.configs["tokenizer_config.json"]["pad_token"] == "<fill>"
    assert ids_of(files, texts[:20], parse_special=True) == theirs(texts[:20])["input_ids"]


def test_a_revision_is_read_from_the_cache_when_offline(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--me--tiny"
    (repository / "refs").mkdir(parents=True)
    for revision, commit in {"main": "a" * 40, "v1": "b" * 40}.items():
        (repository / "refs" / revision).write_text(commit)
        (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
        shutil.copy(tiny, snapshot / "tokenizer.json")
        (snapshot / "tokenizer_config.json").write_text(json.dumps({"eos_token": revision}))

    found = [fetch("me/tiny"), fetch("me/tiny", revision="v1"), fetch("me/tiny@v1")]
    assert [files.configs["tokenizer_config.json"]["eos_token"] for files in found] == ["main", "v1", "v1"]
    assert found[0].data == Path(tiny).read_bytes()
    with pytest.raises(tokbin.ConfigError, match="no tokenizer at me/tiny@v2"):
        fetch("me/tiny", revision="v2")
    with pytest.raises(tokbin.ConfigError, match="names another"):
        fetch("me/tiny@v1", revision="v2")
