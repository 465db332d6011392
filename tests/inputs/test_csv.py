import csv
import io
import random

import pytest
from support import COMPRESSORS, fails, make_texts, write_bytes

import tokbin.inputs.csv.reader
from tokbin import ConfigError, DataError
from tokbin.errors import Code
from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs import batch
from tokbin.inputs.batch import FilePart
from tokbin.inputs.reader import read_part
from tokbin.storage import locate

EMPTY, RAGGED = ("empty",), ("field-count",)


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


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", {}),
        (b"id,text", {}),
        (b'text\na\n\n""\n"b\n\nc"\nd,e', {1: "a", 3: EMPTY, 4: "b\n\nc", 7: RAGGED}),
        (
            b"id,text\n1\n \n2,a,b\n,\n3,\xff\n\xff,c",
            {1: RAGGED, 3: RAGGED, 4: EMPTY, 5: ("invalid-utf8",), 6: "c"},
        ),
        (b'id,text\n1,a 5" nail\n2,"b"\n3,c\rd\0', {1: 'a 5" nail', 2: "b", 3: "c\rd\0"}),
        (b'id, text\n1, "a, b"\n2, c', {1: "a, b", 2: "c"}),
        (b'id;text\r1;"a\rb"\r2;c', {1: "a\nb", 3: "c"}),
        (b'id,text\r\r\n1,"a"\r\r\n', {1: "a"}),
        (b"sep=:\ntext:a,b\n1,2:3", {2: "1,2"}),
        (b"text,id\na,1\n\xef\xbb\xbftext,id\ntext,2", {1: "a", 2: ("repeated-header",), 3: "text"}),
        # Each line could be a row, but a later row shows that the file is quoted.
        (b'id,text\n1,"a\n2,b"\n3,"c,d"', {1: "a\n2,b", 3: "c,d"}),
        (b'id\ttext\n1\t"a"\n2\t"b ""c"""', {1: "a", 2: 'b "c"'}),
        (b'"id"\t"text"\n1\t"a"', {1: "a"}),
        # TSV that shows itself to be written without quoting.
        (b'id\ttext\n1\t"Go," he said\n2\t"a\n3\tb"', {1: '"Go," he said', 2: '"a', 3: 'b"'}),
        (b'id\ttext\n1\ta 5" nail\n2\t"b"', {1: 'a 5" nail', 2: '"b"'}),
        (b'id\ttext\n1\t"a\n2\tb', {1: '"a', 2: "b"}),
    ],
)
def test_rows(tmp_path, read, content, expected):
    assert read(write_bytes(tmp_path / "a.csv", content)) == expected


@pytest.mark.parametrize(
    ("content", "as_quoted", "as_unquoted"),
    [
        (b'id\ttext\n1\t"a"\n2\tb', ["a", "b"], ['"a"', "b"]),
        (b'id\ttext\n1\t"a"\n2\tb"', ["a", 'b"'], ['"a"', 'b"']),
        (b'id\ttext\n1\t"a\n2\tb"', ["a\n2\tb"], ['"a', 'b"']),
        (b'id,text\n1,"a\n2,b\n3,12"', ["a\n2,b\n3,12"], ['"a', "b", '12"']),
    ],
)
def test_a_file_that_reads_either_way_is_refused(tmp_path, read, content, as_quoted, as_unquoted):
    path = write_bytes(tmp_path / "a.csv", content)
    with fails(DataError, Code.UNREADABLE_INPUT, "line 2:", "--quoting none", "--quoting csv"):
        read(path)
    assert list(read(path, quoting="csv").values()) == as_quoted
    assert list(read(path, quoting="none").values()) == as_unquoted
    with fails(ConfigError, Code.BAD_ARGUMENT, "--quoting"):
        read(path, quoting="all")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'id,text\n1,a\n2,"b\n3,c\n', "cut short"),
        (b'id,text\n1,a\n2,"b\n3,c\n4,"d"\n', "stray"),
        (b'id,text\n1,a\n2,"Go," he said\n', "stray"),
        (b'id\ttext\n1\t"a\tb"\n2\t"c\n', "cut short"),
        (b'id\ttext\n1\ta\n2\t"say \\"hi\\""\n', "escape"),
    ],
)
def test_quotes_that_do_not_pair_up_swallow_no_rows(tmp_path, read, content, cause):
    with fails(DataError, Code.UNREADABLE_INPUT, "line 3:", cause, "--quoting none"):
        read(write_bytes(tmp_path / "a.csv", content))


@pytest.mark.parametrize("header", [b"id,body", b"text,body,text", b"The body of work\ntext"])
def test_a_wrong_field_lists_the_header(tmp_path, read, header):
    with fails(DataError, Code.NO_USABLE_RECORD, "line 1", "body", "--field"):
        read(write_bytes(tmp_path / "a.csv", header + b"\n1,2\n"))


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


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_path_and_the_batch_size_change_nothing(tmp_path, read, monkeypatch, seed):
    rng, scan, outcomes = random.Random(seed), tokbin.inputs.csv.reader.scan, set()
    for _ in range(50):
        separator, names = rng.choice(",\t"), rng.choice([["text"], ["id", "text"], ["text", "a", "b"]])
        fields = ["", "a", "é", "text", '""', '"b"', '"c""d"', '"e\n"', '"\r\n,\t"', '""""']
        rows = [names, *(rng.choices(fields, k=len(names)) for _ in range(6))]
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
            monkeypatch.setattr(tokbin.inputs.csv.reader, "scan", fast_path)
            monkeypatch.setattr(batch, "BATCH_BYTES", size)
            try:
                results.append(read(path, **settings))
            except DataError as error:
                results.append(str(error))
        assert results[0] == results[1] == results[2], content
        outcomes.add(type(results[0]))
    assert outcomes == {dict, str}


def test_cr_is_a_line_end_only_where_the_header_ends_in_one(tmp_path, read):
    (path := tmp_path / "a.csv").write_bytes(b'id,text\r1,"a\r\nb"\r2,c\r')
    assert list(read(path).values()) == ["a\nb", "c"]
    assert list(read(path, keep_crlf=True).values()) == ["a\r\nb", "c"]
    path.write_bytes(b'"i\rd",text\n1,"a\rb"\n')
    assert list(read(path).values()) == ["a\rb"]
