import json
import shutil
from pathlib import Path

import pytest
from support import OLD, write_bytes, write_jsonl

import tokbin


@pytest.fixture
def full_source(tmp_path, texts, tiny):
    """With every kind of file, built from tmp_path/a.jsonl."""
    path = write_jsonl(tmp_path / "a.jsonl", texts[:60])
    write_bytes(path, b"broken\n" + path.read_bytes())
    tokbin.build(
        tmp_path / "corpus/web", path, tiny, valid=0.3, id_field="id", unit_size="8K", shard_size=1200
    )
    return tmp_path / "corpus/web"


@pytest.fixture
def edited(tmp_path, tiny):
    """Gives a copy of the tiny tokenizer, with a change to its JSON."""

    def write(change):
        spec = json.loads(Path(tiny).read_bytes())
        change(spec)
        (tmp_path / "edited.json").write_text(json.dumps(spec))
        return tmp_path / "edited.json"

    return write


@pytest.fixture
def old(tmp_path):
    """A corpus of tokbin 0.1.0 that the test may change."""
    return shutil.copytree(OLD / "corpus", tmp_path / "corpus")
