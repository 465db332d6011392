import csv
import io
import random

import pytest
from support import COMPRESSORS, fails, make_texts, write_bytes

from tokbin import DataError
from tokbin.errors import Code
from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs import batch
from tokbin.inputs.batch import FilePart
from tokbin.inputs.reader import read_part
from tokbin.storage import locate

EMPTY = ("empty",)


@pytest.mark.parametrize("seed", range(50))
def test_each_spelling_gives_the_same_documents_at_their_lines(tmp_path, read, monkeypatch, seed):
    rng = random.Random(seed)
    newline, separator, keep_crlf = rng.choice(["\n", "\r\n"]), rng.choice(",;\t|"), rng.random() < 0.3
    names = rng.sample([rng.choice(["text", "Text "]), "a, b; c", "two\nlines"], 3)
    file, expected = io.StringIO(rng.choice(["", "\n", f"sep={separator}{newline}"]), newline=""), {}
    file.seek(0, io.SEEK_END)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerow(names)
    for text in ["", *make_texts(30, seed, 20)]:
        file.write(newline * rng.choice([0, 0, 0, 2]))
        expected[file.getvalue().count("\n")] = (text if keep_crlf else text.replace("\r\n", "\n")) or EMPTY
        writer.writerow([text if "ext" in name else rng.choice(["", '"', "1\n"]) for name in names])
    content = file.getvalue().removesuffix(rng.choice(["", newline]))
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "gb18030"])
    name = rng.choice(["a.csv", "a.TSV"]) + rng.choice([*COMPRESSORS, *[""] * 6])
    path = write_bytes(tmp_path / name, content.encode(encoding))

    monkeypatch.setattr(batch, "BATCH_BYTES", rng.choice([5, 100, 5000]))
    settings = {"keep_crlf": keep_crlf, "encoding": encoding if encoding == "gb18030" else None}
    assert read(path, rng.choices(range(path.stat().st_size), k=2), **settings) == expected


@pytest.mark.parametrize("row", [b"x" * 99, b'"' + b"x\n" * 49 + b'"', b'"' + b"x\n" * 500], ids=range(3))
def test_the_limit_on_a_record(tmp_path, read, monkeypatch, row):
    monkeypatch.setattr(batch, "BATCH_BYTES", 64)
    path = write_bytes(tmp_path / "a.csv", b"id,text\n1," + b"a" * 98 + b"\n2," + row + b"\n")
    with fails(DataError, Code.RECORD_TOO_LONG, "line 3", "--max-record"):
        read(path, max_record=100)


def test_ids_respelled_columns_and_going_on(tmp_path):
    location = locate(write_bytes(tmp_path / "a.csv", b'Text,id\n"a\nb",1\nc,"x""y"\nd,\n'))
    entry = location.stat()
    made = list(
        read_part(FilePart(location, entry.size, entry.version, 0, entry.size, 2), Settings(id_field="id"))
    )
    found = [(b.places[n], b.texts.at(n), b.ids.at(n)) for b in made for n in range(len(b.texts))]
    assert found == [(3, b"c", b'x"y'), (4, b"d", b"")]
    assert sum(each.counts[RESPELLED_FIELD].sum() for each in made) == 2


def test_cr_is_a_line_end_only_where_the_header_ends_in_one(tmp_path, read):
    (path := tmp_path / "a.csv").write_bytes(b'id,text\r1,"a\r\nb"\r2,c\r')
    assert list(read(path).values()) == ["a\nb", "c"]
    assert list(read(path, keep_crlf=True).values()) == ["a\r\nb", "c"]
    path.write_bytes(b'"i\rd",text\n1,"a\rb"\n')
    assert list(read(path).values()) == ["a\rb"]


@pytest.mark.parametrize("header", [b"\rtext,id", b'text,size 5"', b"text," + b"long" * 2000], ids=range(3))
def test_rows_that_end_in_cr_are_not_taken_for_part_of_the_header(tmp_path, read, header):
    path = write_bytes(tmp_path / "a.csv", header + b'\ra,1\r"b",2\r')
    assert list(read(path).values()) == ["a", "b"]
