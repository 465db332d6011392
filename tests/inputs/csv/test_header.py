import pytest
from support import fails, write_bytes

from tokbin import DataError
from tokbin.errors import Code


@pytest.mark.parametrize("header", [b"id,body", b"text,body,text", b"The body of work\ntext"])
def test_a_wrong_field_lists_the_header(tmp_path, read, header):
    with fails(DataError, Code.NO_USABLE_RECORD, "line 1", "body", "--field"):
        read(write_bytes(tmp_path / "a.csv", header + b"\n1,2\n"))
