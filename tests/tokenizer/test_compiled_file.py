"""tokenizer.tokbin, and the folder that `Tokenizer.save` writes it into."""

import hashlib
import json
import pickle
import random
import re
import struct
import subprocess
import sys
from contextlib import nullcontext, suppress

import pytest
from support import documents, expected_ids, fails, write_jsonl, zstd

import tokbin
from tests.native.pipelines import NFC, byte_spec, character_spec, random_merges
from tests.tokenizer.cases import TEXTS, Parsed, as_files, behaviour, files_of, no_parsing, pruned
from tokbin import Tokenizer, native
from tokbin.errors import Code
from tokbin.storage import locate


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
    assert len(loaded._loaded.pipeline.model.merges) < len(merges)
    texts = ["".join(rng.choices("abé ", k=size // 4)) for size in range(400)]
    assert [each.ids for each in loaded.encode_batch(texts)] == [original(text).ids for text in texts]


def test_encoding_and_decoding_bytes_do_not_import_tokenizers(file, tiny):
    program = f"""
import sys, tokbin
tokenizer = tokbin.Tokenizer.load({str(file.parent)!r})
ids = tokenizer.encode("the river", add_special_tokens=True, max_length=9).ids
assert tokenizer.decode(ids) == "the river" and "tokenizers" not in sys.modules
print(ids)
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True).stdout
    assert [json.loads(printed)] == expected_ids(tiny, ["the river"], eos=None)


def test_saving_twice_writes_the_same_bytes(file, tiny, tmp_path):
    for source in (tiny, file):
        assert (Tokenizer.load(source).save(tmp_path / "again") / file.name).read_bytes() == file.read_bytes()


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
    with pytest.raises(Parsed), no_parsing():
        Tokenizer.load(file)
    assert behaviour(Tokenizer.load(file)) == behaviour(Tokenizer.load(tiny))


def tables_of(file):
    """The file's tables, and a function that writes others in their place under a right checksum."""
    data = file.read_bytes()
    end = 60 + struct.unpack_from("<Q", data, 44)[0]

    def write(tables):
        frame = zstd.compress(tables)
        body = struct.pack("<QQ", len(frame), len(data) - end) + frame + data[end:]
        file.write_bytes(data[:12] + hashlib.sha256(body).digest() + body)

    return zstd.decompress(data[60:end]), write


@pytest.mark.parametrize(
    ("pattern", "number", "code"),
    [
        (rb'("lengths": \[)\d+', 2**64, Code.DAMAGED_COMPILED),
        (rb'(\[\["<s>", )\d+', 2**16, Code.DAMAGED_COMPILED),
        (rb'("cls": \["<s>", )\d+', -1, Code.BAD_TOKENIZER),
    ],
)
def test_a_number_out_of_range_under_a_right_checksum_is_refused(tmp_path, pattern, number, code):
    file = Tokenizer.load(pruned(), parse_special=True).save(tmp_path) / "tokenizer.tokbin"
    tables, write = tables_of(file)
    write(re.sub(pattern, rb"\g<1>%d" % number, tables))
    with fails(tokbin.TokbinError, code):
        Tokenizer.load(file, parse_special=True).encode("a", add_special_tokens=True)


def test_wrong_tables_under_a_right_checksum_do_not_crash(file):
    (tables, write), rng, refused = tables_of(file), random.Random(0), 0
    for _ in range(40):
        wrong = bytearray(tables)
        wrong[rng.randrange(tables.index(b"\n"), len(tables))] = rng.randrange(256)
        write(wrong)
        refused += 1
        with suppress(tokbin.IntegrityError):
            Tokenizer.load(file).encode_flat(TEXTS)
            refused -= 1
    assert 0 < refused < 40


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (files_of("sentencepiece"), {"parse_special": True}),
        (pruned(normalizer=NFC), {}),
        (pruned(), {"fewest_tokens": True}),
        (pruned(), {"engine": "tokenizers"}),
    ],
)
def test_what_is_saved_behaves_the_same(tmp_path, files, options):
    original = Tokenizer.load(files, **options)
    folder = original.save(tmp_path)
    for source in (folder, folder / "tokenizer.json", folder / "tokenizer.tokbin"):
        assert behaviour(pickle.loads(pickle.dumps(Tokenizer.load(source, **options)))) == behaviour(original)
    kept = options.get("fewest_tokens")  # the other options are not saved
    assert behaviour(Tokenizer.load(folder)) == behaviour(Tokenizer.load(files, fewest_tokens=kept))


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_the_compiled_file_is_not_used_beside_a_changed_file(file, name):
    path = file.with_name(name)
    content = json.loads(path.read_text())
    if name == "tokenizer.json":
        content["model"]["merges"] = []
    else:
        content["eos_token"] = "<s>"
    path.write_text(json.dumps(content))
    tokenizer = Tokenizer.load(file.parent)
    assert (tokenizer.count_tokens("the") == 3, tokenizer.eos_id) == (
        "model" in content,
        int("model" not in content),
    )
    assert (tokenizer.issues[-1].code, tokenizer.issues[-1].level) == (Code.STALE_COMPILED, "warning")
    with fails(tokbin.CompatibilityError, Code.STALE_COMPILED, name):
        Tokenizer.load(file)
    tokenizer.save(file.parent)
    assert Code.STALE_COMPILED not in [issue.code for issue in Tokenizer.load(file).issues]


def test_saving_keeps_a_chat_models_own_eos_and_spares_its_files(tmp_path):
    tokenizer = tokbin.Tokenizer.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(tokbin.ConfigError, match="overwrite=True"):
        tokenizer.save(tmp_path)
    tokenizer.save(tmp_path, overwrite=True)
    assert json.loads((tmp_path / "tokenizer_config.json").read_bytes())["eos_token"] == "<|im_end|>"
    assert tokbin.Tokenizer.load(tmp_path / "tokenizer.json").eos_id == tokenizer.eos_id == 0


@pytest.mark.parametrize("key", ["", "/models/tok"])
def test_saving_to_s3(bucket, tiny, key):
    original, folder = Tokenizer.load(tiny), bucket + key
    (locate(folder) / "tokenizer.json").write(b"another")
    with fails(tokbin.ConfigError, Code.TARGET_EXISTS, "overwrite=True"):
        original.save(folder)
    assert original.save(folder, overwrite=True) == original.save(folder) == folder
    for name in ("", "/tokenizer.tokbin", "/tokenizer.json"):
        with nullcontext() if name.endswith(".json") else no_parsing():
            loaded = Tokenizer.load(folder + name)
        assert behaviour(loaded) == behaviour(original)
    (locate(folder) / "tokenizer.tokbin").write(b"")
    with fails(tokbin.IntegrityError, Code.DAMAGED_COMPILED, folder):
        Tokenizer.load(folder + "/tokenizer.tokbin")
