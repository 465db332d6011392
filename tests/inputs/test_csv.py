import csv
import io
import random
import subprocess
import sys

import pytest
from support import COMPRESSORS, fails, make_texts, write_bytes

from tokbin import DataError
from tokbin.errors import Code
from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs import csv as csv_input, reader
from tokbin.inputs.reader import FilePart, read_part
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

    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([5, 100, 5000]))
    settings = {"keep_crlf": keep_crlf, "encoding": encoding if encoding == "gb18030" else None}
    assert read(path, rng.choices(range(path.stat().st_size), k=2), **settings) == expected


@pytest.mark.parametrize("row", [b"x" * 99, b'"' + b"x\n" * 49 + b'"', b'"' + b"x\n" * 500], ids=range(3))
def test_the_limit_on_a_record(tmp_path, read, monkeypatch, row):
    monkeypatch.setattr(reader, "BATCH_BYTES", 64)
    path = write_bytes(tmp_path / "a.csv", b"id,text\n1," + b"a" * 98 + b"\n2," + row + b"\n")
    with fails(DataError, Code.RECORD_TOO_LONG, "line 3", "--max-record"):
        read(path, max_record=100)


def test_ids_respelled_columns_and_going_on(tmp_path):
    location = locate(write_bytes(tmp_path / "a.csv", b'Text,id\n"a\nb",1\nc,"x""y"\nd,\n'))
    entry = location.stat()
    made = list(
        read_part(FilePart(location, entry.size, entry.version, 0, entry.size, 2), Settings(id_field="id"))
    )
    found = [(b.places[n], *(each.at(n) for each in b.fields)) for b in made for n in range(len(b.places))]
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


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_path_and_the_batch_size_change_nothing(tmp_path, read, monkeypatch, seed):
    rng, scan, outcomes = random.Random(seed), csv_input.scan, set()
    for _ in range(50):
        separator, names = rng.choice(",\t"), rng.choice([["text"], ["id", "text"], ["text", "a", "b"]])
        fields = ["", "a", "é", "text", '""', '"b"', '"c""d"', '"e\n"', '"\r\n,\t"', '""""']
        rows = [names, *(rng.choices(fields, k=len(names)) for _ in range(6))]
        if rng.random() < 0.2:
            again = [rng.choice(["%s", '"%s"']) % name for name in rng.sample(names, len(names))]
            rows[3] = [rng.choice(["", "\ufeff"]) + again[0], *again[1:]]
        content = bytearray("\n".join(map(separator.join, rows)).encode())
        for _ in range(rng.choice([0, 1, 1, 3])):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 1)] = rng.choice(
                [b"", b"\r\n", *(bytes([b]) for b in b'"",\t\n\r \0\xff')]
            )
        path = write_bytes(tmp_path / "a.csv", content)
        settings = {"quoting": rng.choice([None, None, "csv", "none"]), "keep_crlf": rng.random() < 0.3}
        results = []
        for fast_path, size in ((lambda *_: None, 5000), (scan, 5000), (scan, rng.randint(1, 20))):
            monkeypatch.setattr(csv_input, "scan", fast_path)
            monkeypatch.setattr(reader, "BATCH_BYTES", size)
            try:
                results.append(read(path, **settings))
            except DataError as error:
                results.append(str(error))
        assert results[0] == results[1] == results[2], content
        outcomes.add(type(results[0]))
    assert outcomes == {dict, str}


def test_the_programs_own_limit_on_a_field_stays(tmp_path, tiny):
    path = write_bytes(tmp_path / "a.csv", b'id,text\n1,"' + b'say ""long"" ' * 20_000 + b'"\n2,a,b\n')
    program = f"""
import csv, tokbin
csv.field_size_limit(100)
assert tokbin.build({str(tmp_path / "out")!r}, {str(path)!r}, {tiny!r}).stats.n_text_bytes == 220_000
assert csv.field_size_limit() == 100
"""
    subprocess.run([sys.executable, "-c", program], check=True)
