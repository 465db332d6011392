import pytest
from tiktoken_ext import openai_public


@pytest.fixture
def patterns(monkeypatch):
    """As the installed tiktoken spells them."""
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    return {name: getattr(openai_public, f"{name}_base")()["pat_str"] for name in ("r50k", "cl100k", "o200k")}
