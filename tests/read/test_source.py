import json
import pickle
import random
import subprocess
import sys
from itertools import chain

import numpy as np
import pytest
from support import expected_ids, fails

import tokbin
from tokbin import ConfigError, FormatError, IntegrityError, OutOfRangeError
from tokbin.errors import Code


@pytest.fixture
def path(tmp_path, data, tiny):
    tokbin.build(tmp_path / "corpus/web", data, tiny, unit_size=3000, shard_size=2000)
    return tmp_path / "corpus/web"


def test_a_source_reads_as_one_array_across_its_shards(path, tiny, texts):
    source, rng = tokbin.read_source(path), random.Random(0)
    flat = list(chain.from_iterable(expected_ids(tiny, texts)))
    assert (len(source), source.n_docs, source.dtype) == (len(flat), len(texts), np.uint16)
    assert source.n_shards == len(list(path.rglob("*.bin"))) > 10
    assert source[:].tolist() == flat
    for _ in range(200):
        start, stop = (rng.randrange(-len(flat) - 5, len(flat) + 5) for _ in range(2))
        part = slice(start, stop, rng.choice([None, 3, -2]))
        assert source[part].tolist() == flat[part]
    assert (source[-1], source[np.int32(7)]) == (flat[-1], flat[7])
    assert source.window(100, 5000).tolist() == flat[100:5100]
    assert source.doc(-1).tolist() == expected_ids(tiny, texts[-1:])[0]


@pytest.mark.parametrize(("bos", "eos"), [(False, True), (True, True), (True, False), (False, False)])
def test_a_text_lacks_only_the_separators_that_the_build_added(tmp_path, tiny, bos, eos):
    texts = ["<s>Привет<|endoftext|>", "plain\n", "<|endoftext|>"]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tokbin.build(tmp_path / "web", tmp_path / "in.jsonl", tiny, bos=bos, eos=eos, parse_special=True)
    source = tokbin.read_source(tmp_path / "web")
    assert [source.text(i) for i in (0, 1, -1)] == texts
    assert pickle.loads(pickle.dumps(source)).text(1) == texts[1]


def test_a_text_needs_the_stored_tokenizer(path):
    next(path.rglob("tokenizer.json")).write_text("{}")
    with pytest.raises(IntegrityError, match=r"tokenizer\.json"):
        tokbin.read_source(path).text(0)


def test_a_text_says_what_to_install(path):
    code = f"import sys, tokbin; sys.modules['tokenizers'] = None; tokbin.read_source({str(path)!r}).text(0)"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert "DependencyError" in error and "[build]" in error


def test_positions_outside_are_errors(path):
    source = tokbin.read_source(path)
    for call in (
        lambda: source[len(source)],
        lambda: source.doc(300),
        lambda: source.window(len(source) - 1, 2),
    ):
        with fails(OutOfRangeError, Code.OUT_OF_RANGE, path):
            call()


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"short")])
def test_a_missing_or_short_shard_is_named(path, harm):
    harm(file := max(path.rglob("*.bin")))
    source = tokbin.read_source(path)
    with fails(IntegrityError, Code.DAMAGED_FILE, file):
        source[:]


def test_a_wrong_path_or_split_says_what_there_is(path):
    with fails(FormatError, Code.NOT_A_SOURCE, "web"):
        tokbin.read_source(path.parent)
    with fails(ConfigError, Code.NO_SUCH_SPLIT, "it has train"):
        tokbin.read_source(path, "valid")
