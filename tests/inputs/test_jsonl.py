import json
import random

import numpy as np
import pytest
from support import make_texts, write_bytes, write_jsonl

from tokbin import native
from tokbin.inputs import reader
from tokbin.inputs.json_record import DEEPEST, Unusable, parse_line
from tokbin.native import json_lines
from tokbin.native.strings import Strings

LINES = {
    b'{"text": "plain"}': "plain",
    b' \t{"a": [1, -2.5e+3, {"text": "inner"}], "text" : "outer" , "b": null}\r': "outer",
    rb'{"te\u0078t": "\u00e9\ud83d\ude42\n\"\\\/\b\f\r\t\u0000"}': 'é🙂\n"\\/\b\f\r\t\0',
    b'{"text": "a", "x": NaN, "y": -Infinity, "z": 1' + b"0" * 5000 + b"}": "a",
    b'{"text": "first", "text": "last"}': "last",
    b'{"text": "kept", "other": "\xff"}': "kept",
    '{"text": "a\u2028b\x85c"}'.encode(): "a\u2028b\x85c",
    b'\xef\xbb\xbf{"text": "after a BOM"}': "after a BOM",
    rb'{"text": "half \ud83d pair"}': "half \ufffd pair",
    b'{"text": ""}': ("empty",),
    b'{"text": null}': ("empty",),
    b"": None,
    b"  \r": None,
    b'{"text": "a"}{"text": "b"}': ("bad-json",),
    b'{"text":': ("bad-json",),
    b'"across lines"}': ("bad-json",),
    b'{"text": "a",}': ("bad-json",),
    b'{"text": "a", "x": 01}': ("bad-json",),
    b'{"text": "raw\ttab"}': ("bad-json",),
    rb'{"text": "\q"}': ("bad-json",),
    b'{"text": "ends in a backslash\\': ("bad-json",),
    b'["text"]': ("not-an-object",),
    b'{"body": "a"}': ("no-field",),
    b'{"text": 7}': ("not-text",),
    b'{"text": ["a"]}': ("not-text",),
    b'{"text": "caf\xe9"}': ("invalid-utf8",),
    b'{"text": "\x83\\"}': ("invalid-utf8",),
    b'{"Text ": "respelled"}': "respelled",
    b'{"TEXT": "similar", "text": "exact"}': "exact",
    b'{"TEXT": "one", "Text": "another"}': ("no-field",),
    b'{"text": "deep", "x": ' + b"[" * (DEEPEST - 1) + b"]" * (DEEPEST - 1) + b"}": "deep",
    b'{"text": "deeper", "x": ' + b"[" * DEEPEST + b"]" * DEEPEST + b"}": ("too-deep",),
    b'{"text": "' + b"[" * 300 + b'\\ud800"}': "[" * 300 + "\ufffd",
    b'{"text": "the end"}': "the end",
}


@pytest.fixture(params=["best", "portable", "no kernel"])
def each_scanner(request, monkeypatch):
    monkeypatch.setenv("TOKBIN_KERNEL", request.param)
    if request.param == "no kernel":
        monkeypatch.setattr(native, "AVAILABLE", False)


def test_each_kind_of_line(tmp_path, read, each_scanner):
    path = write_bytes(tmp_path / "a.jsonl", b"\n".join(LINES))
    assert read(path) == {place: record for place, record in enumerate(LINES.values()) if record}


@pytest.mark.parametrize("seed", range(20))
def test_cuts_and_batch_sizes_change_nothing(tmp_path, read, monkeypatch, seed):
    rng = random.Random(seed)
    lines = [b'{"text": "plain"}', *rng.choices(list(LINES), k=60)]
    name = rng.choice(["a.jsonl", "a.jsonl", "a.jsonl.gz", "a.jsonl.zst"])
    path = write_bytes(tmp_path / name, b"\n".join(lines) + rng.choice([b"", b"\n"]))
    path = path.rename(tmp_path / "a.jsonl")  # compression is told by content
    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([1, 7, 100, 5000]))
    cuts = rng.choices(range(path.stat().st_size), k=rng.choice([1, 5, 200]))
    assert read(path, cuts) == {place: LINES[line] for place, line in enumerate(lines) if LINES[line]}


def test_a_cut_at_every_byte(tmp_path, read):
    path = write_bytes(tmp_path / "a.jsonl", b'{"text":"a"}\n\n{"text":"b"}\r\n{"text":"c"}')
    assert read(path, range(path.stat().st_size)) == {0: "a", 2: "b", 3: "c"}


def test_a_line_longer_than_a_batch_and_a_range(tmp_path, read):
    texts = ["a", "long\n" * 2_000_000, "b"]
    assert list(read(write_jsonl(tmp_path / "a.jsonl", texts), [100, 5_000_000]).values()) == texts


NESTED = {
    '{"meta": {"body": "inner"}, "body": "outer"}': "inner",
    '{"meta": {"body": "inner"}, "meta.body": "literal"}': "literal",
    '{"meta": {"body": "first"}, "meta": {"body": "last"}}': "last",
    '{"meta": {"body": "first"}, "meta": {}}': ("no-field",),
    '{"Meta": {" BODY": "respelled"}}': "respelled",
    '{"x": {"meta": {"body": "too far down"}}}': ("no-field",),
    '{"meta": null}': ("empty",),
    '{"meta": "body"}': ("no-field",),
    '{"meta": [{"body": "in a list"}]}': ("no-field",),
    '{"meta": {"body": {"a": 1}}}': ("not-text",),
}


def test_a_nested_field(tmp_path, read, each_scanner):
    path = write_bytes(tmp_path / "a.jsonl", "\n".join(NESTED).encode())
    assert list(read(path, field="meta.body").values()) == list(NESTED.values())


def scan(lines, field):
    """For each line that the kernel vouches for, its record."""
    padded = np.frombuffer(b"\n".join(lines) + b"\n" + b'"' * json_lines.PADDING, np.uint8)
    data, offsets, _, respelled = json_lines.scan(padded, field)
    texts, respelled = Strings(data, offsets), set(respelled)
    vouched = set(np.flatnonzero(texts.lengths)) - set(texts.invalid())
    return {index: (texts.at(index), 0, index in respelled) for index in vouched}


def check_against_python(lines, field, vouched):
    for index, record in vouched.items():
        try:
            assert parse_line(lines[index], field) == record, lines[index]
        except Unusable:
            pytest.fail(f"the kernel took {lines[index]!r}")


@pytest.mark.parametrize("path", ["best", "portable"])
def test_the_kernel_never_vouches_for_what_python_reads_otherwise(monkeypatch, path):
    monkeypatch.setenv("TOKBIN_KERNEL", path)
    rng = random.Random(1)
    whole = [
        json.dumps(
            {"a": [1.5e-9, {"b": None}, True], "text": text, "c": text[:9]}, ensure_ascii=n % 2
        ).encode()
        for n, text in enumerate(make_texts(500))
    ]
    mutants = []
    for line in map(bytearray, rng.choices(whole + list(LINES)[:3] * 50, k=30_000)):
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(line))
            line[at : at + rng.randint(0, 2)] = rng.choices(
                b'"\\u{}[],:0-e.dDtTN \t\0\x1f\xc3', k=rng.randint(0, 2)
            )
        mutants.append(bytes(line))
    vouched = scan(whole + mutants, "text")
    assert len(vouched) > 5000 and set(range(len(whole))) <= set(vouched)
    check_against_python(whole + mutants, "text", vouched)


@pytest.mark.parametrize("field", ["k", "k.s", "K.s.k", " k", "k.", "\u017f"])
def test_the_kernel_picks_the_key_that_python_picks(field):
    rng = random.Random(field)
    keys = ["k", "K", " k", "\u212a", "s", "S ", "\u017f", "k.s", "K.S", "s.k", "k .s", "", "x", field]

    def value(depth):
        if depth and (depth == 3 or rng.random() < 0.5):
            return rng.choice([f'"{rng.random()}"'] * 5 + ["null", "1"])
        return (
            "{"
            + ",".join(f'"{key}":{value(depth + 1)}' for key in rng.choices(keys, k=rng.randint(1, 3)))
            + "}"
        )

    lines = [value(0).encode() for _ in range(5000)]
    vouched = scan(lines, field)
    assert len(vouched) > 100
    check_against_python(lines, field, vouched)
