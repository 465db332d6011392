import pytest

from tokbin import Tokenizer
from tokbin.tokenizer.api import text_runs


@pytest.fixture(scope="session", params=["native", "tokenizers"])
def tokenizer(request, tiny):
    return Tokenizer.load(tiny, engine=request.param)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(text_runs, "RUN_SIZE", 2000)


@pytest.fixture
def file(tiny, tmp_path):
    return Tokenizer.load(tiny).save(tmp_path / "saved") / "tokenizer.tokbin"
