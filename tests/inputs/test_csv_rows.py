import pytest
from support import fails, write_bytes

from tokbin import ConfigError, DataError
from tokbin.errors import Code

EMPTY, RAGGED = ("empty",), ("field-count",)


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
        (b'id,text\n1,a\n\xef\xbb\xbf"id","text"\n2,b', {1: "a", 2: ("repeated-header",), 3: "b"}),
        (b"a,text,b\n1,c,2\nb,text,a\n3,d,4", {1: "c", 2: ("repeated-header",), 3: "d"}),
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


@pytest.mark.parametrize("again", [b"text,id", b'"text","id"', b'\xef\xbb\xbf"text","id"'])
def test_a_joined_file_with_its_columns_in_another_order_is_refused(tmp_path, read, again):
    with fails(DataError, Code.UNREADABLE_INPUT, "line 3:", "another order"):
        read(write_bytes(tmp_path / "a.csv", b'"id",text\n1,a\n%s\nb,2\n' % again))


@pytest.mark.parametrize("header", [b"id,body", b"text,body,text", b"The body of work\ntext"])
def test_a_wrong_field_lists_the_header(tmp_path, read, header):
    with fails(DataError, Code.NO_USABLE_RECORD, "line 1", "body", "--field"):
        read(write_bytes(tmp_path / "a.csv", header + b"\n1,2\n"))
