"""tokenizer.tokbin, which `Tokenizer.save` writes."""

import hashlib
import json
import random
import struct
import subprocess
import sys
from contextlib import suppress

import pytest
from support import documents, expected_ids, fails, write_jsonl, zstd

import tokbin
from tests.native.pipelines import byte_spec, character_spec, random_merges
from tests.tokenizer.api.cases import TEXTS, as_files, behaviour
from tokbin import Tokenizer, native
from tokbin.errors import Code


@pytest.mark.parametrize("seed", range(12))
def test_only_the_merges_that_apply_are_kept(tmp_path, seed):
    rng = random.Random(seed)
    merges = random_merges(rng, "abé▁" if seed % 2 else "abĠÃ©", 150, in_order=seed % 4 < 2)
    spec = (
        character_spec("abé", merges, "llama2")
        if seed % 2
        else byte_spec(merges, ignore_merges=seed % 3 == 0)
    )
    original = Tokenizer.load(as_files(spec), engine="native")
    loaded = Tokenizer.load(original.save(tmp_path))
    assert len(loaded._core.pipeline.model.merges) < len(merges)
    texts = ["".join(rng.choices("abé ", k=size // 4)) for size in range(400)]
    assert [each.ids for each in loaded.encode_batch(texts)] == [original(text).ids for text in texts]


def test_encoding_needs_neither_the_json_nor_tokenizers(file, tiny):
    program = f"""
import sys, tokbin
tokenizer = tokbin.Tokenizer.load({str(file.parent)!r})
print(tokenizer.encode("the river", add_special_tokens=True, max_length=9).ids)
assert "tokenizers" not in sys.modules and "files" not in vars(tokenizer._core)
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True).stdout
    assert [json.loads(printed)] == expected_ids(tiny, ["the river"], eos=None)


def test_build_takes_it_alone(file, tiny, texts, tmp_path):
    alone = file.rename(tmp_path / "any name")
    (tmp_path / "tokenizer.json").write_text("another tokenizer's")
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts), alone)
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)


def test_damage_is_refused(file):
    data = file.read_bytes()
    flipped = [
        data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (0, 8, 20, 45, 200, len(data) - 1)
    ]
    for damaged in [b"", data[:30], data[:-1], data + b"\0", *flipped]:
        file.write_bytes(damaged)
        for source in (file, file.parent):
            with fails(tokbin.IntegrityError, Code.DAMAGED_COMPILED, file):
                Tokenizer.load(source)


def test_a_newer_file_is_refused(file):
    data = file.read_bytes()
    file.write_bytes(data[:8] + struct.pack("<I", 2) + data[12:])
    with fails(tokbin.FormatError, Code.NEWER_COMPILED, "upgrade"):
        Tokenizer.load(file)


def test_the_tables_of_another_kernel_are_made_anew(file, tiny, monkeypatch):
    monkeypatch.setattr(native, "KERNEL_VERSION", "other")
    tokenizer = Tokenizer.load(file)
    assert "library" in vars(tokenizer._core)
    assert behaviour(tokenizer) == behaviour(Tokenizer.load(tiny))


def test_wrong_tables_under_a_right_checksum_do_not_crash(file):
    data, rng, refused = file.read_bytes(), random.Random(0), 0
    end = 60 + struct.unpack_from("<Q", data, 44)[0]
    tables = zstd.decompress(data[60:end])
    for _ in range(40):
        wrong = bytearray(tables)
        wrong[rng.randrange(tables.index(b"\n"), len(tables))] = rng.randrange(256)
        frame = zstd.compress(wrong)
        body = struct.pack("<QQ", len(frame), len(data) - end) + frame + data[end:]
        file.write_bytes(data[:12] + hashlib.sha256(body).digest() + body)
        refused += 1
        with suppress(tokbin.IntegrityError):
            Tokenizer.load(file).encode_flat(TEXTS)
            refused -= 1
    assert 0 < refused < 40
