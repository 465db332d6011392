import json
from pathlib import Path

import pytest

from tests.native.pipelines import FLAGS
from tokbin import Tokenizer
from tokbin.tokenizer import encoder_pool


@pytest.fixture
def folder_with(tmp_path, tiny):
    """Saves the tiny tokenizer, with ids 0 and 1 renamed and more special tokens from 400 on."""

    def save(first=("<|endoftext|>", "<s>"), more=(), ordinary=(), configs=None, **parts):
        spec = json.loads(Path(tiny).read_text())
        vocab = {token: number for token, number in spec["model"]["vocab"].items() if number > 1}
        vocab |= dict(zip([*first, *more, *ordinary], [0, 1, *range(400, 420)], strict=False))
        spec["model"] |= {"vocab": vocab} | parts.pop("model", {})
        spec["added_tokens"] = [
            {"id": vocab[token], "content": token, **FLAGS, "special": True} for token in [*first, *more]
        ]
        folder = tmp_path / "tokenizer"
        folder.mkdir(exist_ok=True)
        for name, content in {"tokenizer.json": spec | parts, **(configs or {})}.items():
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return folder

    return save


@pytest.fixture(scope="session", params=["native", "tokenizers"])
def tokenizer(request, tiny):
    return Tokenizer.load(tiny, engine=request.param)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(encoder_pool, "RUN_SIZE", 2000)


@pytest.fixture
def file(tiny, tmp_path):
    return Tokenizer.load(tiny).save(tmp_path / "saved") / "tokenizer.tokbin"
