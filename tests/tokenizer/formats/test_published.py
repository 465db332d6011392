import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

import tokbin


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

    found = [
        tokbin.Tokenizer.load("me/tiny").files,
        tokbin.Tokenizer.load("me/tiny", revision="v1").files,
        tokbin.Tokenizer.load("me/tiny@v1").files,
    ]
    assert [files.configs["tokenizer_config.json"]["eos_token"] for files in found] == ["main", "v1", "v1"]
    assert found[0].data == Path(tiny).read_bytes()
    with pytest.raises(tokbin.ConfigError, match="no tokenizer at me/tiny@v2"):
        tokbin.Tokenizer.load("me/tiny", revision="v2")
    with pytest.raises(tokbin.ConfigError, match="names another"):
        tokbin.Tokenizer.load("me/tiny@v1", revision="v2")
