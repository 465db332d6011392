import json
import random

import pytest
from support import fails, make_texts, write_bytes

from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import reader


def test_each_kind_of_item(tmp_path, read):
    items = [
        None,
        {"text": 'a\\"],[{'},
        {"text": None},
        {"body": "b"},
        7,
        [{"text": "c"}],
        "d,",
        {"text": "\\"},
    ]
    path = write_bytes(tmp_path / "a.json", json.dumps(items).encode())
    reasons = [("empty",), ("no-field",), *[("not-an-object",)] * 3]
    assert list(read(path).values()) == [("not-an-object",), 'a\\"],[{', *reasons, "\\"]


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        (b"[]", []),
        (b' [ {"text": "a"} ]\n[{"text": "b"}]', ["a", "b"]),
        (b'{\n "text": "a"\n}\n{\n "text": "b"\n}\n', ["a", "b"]),
        (b'{"text": "a"}', ["a"]),
    ],
)
def test_layouts(tmp_path, read, data, texts):
    assert list(read(write_bytes(tmp_path / "a.json", data)).values()) == texts


def test_an_array_cut_anywhere_is_an_error(tmp_path, read):
    whole = json.dumps([{"text": text} for text in make_texts(3, longest=9)]).encode()
    for size in range(2, len(whole)):
        with fails(DataError, Code.TRUNCATED_INPUT, "a.json"):
            read(write_bytes(tmp_path / "a.json", whole[:size]))


@pytest.mark.parametrize(
    "data",
    [
        b'[{"text": "a}, {"text": "swallowed"}, {"text": "c}, {"text": "d"}]',
        b'[{"text": "\xff}, {"text": "swallowed"}, {"text": "c}, {"text": "d"}]',
        b'[{"text": "a"} {"text": "b"}]',
        b'[{"text": "raw\nnewline"}]',
        b'[{"text": "a"}] and more',
        b'[{"text": "a"}]]',
    ],
)
def test_a_broken_array_stops_the_build(tmp_path, read, data):
    with fails(DataError, Code.UNREADABLE_INPUT, "a.json", "broken"):
        read(write_bytes(tmp_path / "a.json", data))


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_array_is_refused_or_read_as_python_reads_it(tmp_path, read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(reader, "BATCH_BYTES", [3, 20, 1000, 1000][seed])
    whole = json.dumps([{"x": [1, {}], "text": text} for text in make_texts(4, seed, 5)], indent=seed or None)
    for _ in range(300):
        data = bytearray(whole.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(9, len(data))
            data[at : at + rng.randint(0, 2)] = rng.choices(b'"\\{}[],: \n1', k=rng.randint(0, 2))
        try:
            found = list(read(write_bytes(tmp_path / "a.json", data)).values())
        except DataError:
            with pytest.raises(json.JSONDecodeError):
                json.loads(data)
            continue
        try:
            items = json.loads(data)
        except json.JSONDecodeError:  # a spare comma is let pass, which loses nothing
            assert len(found) >= 4, data
            continue
        assert len(found) == len(items)
        for item, record in zip(items, found, strict=True):
            if isinstance(record, str):
                assert record == item["text"].encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def test_a_list_on_the_first_of_many_lines_is_one_bad_record(tmp_path, read):
    path = write_bytes(tmp_path / "a.jsonl", b'[{"text": "a"}]\n{"text": "b"}\n')
    assert read(path) == {0: ("not-an-object",), 1: "b"}


def test_endless_nesting_is_refused_for_its_depth(tmp_path, read):
    with fails(DataError, Code.UNREADABLE_INPUT, "256 deep"):
        read(write_bytes(tmp_path / "a.json", b"[" * 1000))
