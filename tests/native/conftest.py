"""Fixtures that set the kernel beside the reference, `tokenizers` 0.23."""

import hashlib
import json
import marshal
import os
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from tokbin import native
from tokbin.native import Tables
from tokbin.tokenizer.recognition.pipeline import recognise


def to_buffers(documents, offset_dtype=np.int32):
    encoded = [text.encode() if isinstance(text, str) else text for text in documents]
    # A copy is an allocation of exactly this size, so a sanitizer sees any read past its end.
    data = np.frombuffer(b"".join(encoded), np.uint8).copy()
    data.flags.writeable = False
    return data, np.cumsum([0, *map(len, encoded)], dtype=offset_dtype)


class Pair:
    """One tokenizer.json on the kernel and on the reference."""

    def __init__(self, spec, parse_special=False):
        self.spec, self.parse_special, self.file = spec, parse_special, json.dumps(spec)
        self.engine = Tables(recognise(spec, parse_special=parse_special))
        self.digest = hashlib.sha256(self.file.encode()).hexdigest()

    @cached_property
    def reference(self):
        reference = tokenizers.Tokenizer.from_str(self.file)
        reference.encode_special_tokens = not self.parse_special
        reference.no_truncation()
        reference.no_padding()
        return reference

    def ask_reference(self, texts):
        return [each.ids for each in self.reference.encode_batch_fast(texts, add_special_tokens=False)]

    def expected(self, texts):
        """The reference is slow under qemu and ASan, so the Makefile has a plain run keep its answers."""
        if "TOKBIN_ANSWERS" not in os.environ:
            return self.ask_reference(texts)
        question = json.dumps([tokenizers.__version__, self.digest, self.parse_special, texts])
        path = Path(os.environ["TOKBIN_ANSWERS"], hashlib.sha256(question.encode()).hexdigest())
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}")
            unfinished.write_bytes(marshal.dumps(self.ask_reference(texts)))
            unfinished.rename(path)
        return marshal.loads(path.read_bytes())

    def check(self, texts, expected=None, dtypes=(np.uint16, np.uint32)):
        """Compare the ids on both instruction sets and widths, with cold caches and then with warm ones."""
        expected = expected or self.expected(texts)
        flat = np.array([token for ids in expected for token in ids])
        expected_ends = np.cumsum([len(ids) for ids in expected])
        buffers = to_buffers(texts)
        for path in ("best", "portable"):
            for dtype in dtypes:
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv("TOKBIN_KERNEL", path)
                    encoder = self.engine.encoder(dtype, None, None)
                for caches in ("cold", "warm"):
                    ids, ends = encoder.encode(*buffers)
                    if np.array_equal(ids, flat) and np.array_equal(ends, expected_ends):
                        continue
                    for text, want, (start, end) in zip(texts, expected, pairwise([0, *ends]), strict=True):
                        assert ids[start:end].tolist() == want, (text[:300], path, dtype, caches)
                    pytest.fail("there are ids after the last document")


@pytest.fixture(scope="session")
def buffers():
    return to_buffers


@pytest.fixture(scope="session")
def pair_of():
    if not native.AVAILABLE:
        pytest.skip("the kernel is not built")
    if not tokenizers.__version__.startswith("0.23."):
        pytest.skip("the reference is tokenizers 0.23")
    return Pair


@pytest.fixture(scope="session")
def hub_pair(pair_of):
    return cache(lambda name: pair_of(json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())))


@pytest.fixture(scope="session")
def gpt2_pair(hub_pair):
    return hub_pair("openai-community/gpt2")


@pytest.fixture(params=["best", "portable"])
def each_instruction_set(request, monkeypatch):
    monkeypatch.setenv("TOKBIN_KERNEL", request.param)
