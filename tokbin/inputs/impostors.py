"""Files that are not what their names say."""

from __future__ import annotations

import re

from tokbin.errors import Code, DataError
from tokbin.inputs.batch import FETCH_AGAIN

HEAD_BYTES = 4096

_UNPACK = "unpack it, and give the files that it holds"
_WEB_PAGE = "a web page, probably the error page of a failed download"
_SIGNS = [
    (rb"version https://(git-lfs|hawser)\.github\.com/spec/", "a Git LFS pointer", "run `git lfs pull`"),
    (
        rb"(?i)\s*(<\?xml[^>]*>\s*)?(<!doctype html|<html[\s>]|<head>|<error>\s*<code>)",
        _WEB_PAGE,
        FETCH_AGAIN,
    ),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"(?s).{257}ustar(\x0000|  \0)", "a tar archive", _UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with lz4", "decompress it, or use zstd"),
]
_TABLES = {"parquet": rb"PAR1\x15", "arrow": rb"ARROW1\0\0|\xff\xff\xff\xff.{2}\0\0"}


def check_head(head: bytes, path: object, kind: str, *, may_be_web_page: bool = False) -> None:
    """Raises if a file of this kind cannot start so."""
    signs = [sign for sign in _SIGNS if not (may_be_web_page and sign[1] == _WEB_PAGE)]
    signs += [
        (magic, f"{table.title()} data", f"rename it, or pass --format {table}")
        for table, magic in _TABLES.items()
        if table != kind
    ]
    for magic, what, fix in signs:
        if re.match(magic, head, re.DOTALL):
            if what == _WEB_PAGE and kind == "text":
                fix += ". If the page is meant as a document, pass --format text"
            raise DataError(
                Code.UNREADABLE_INPUT,
                f"{path} is not the {kind} data that it should be",
                f"it is {what}",
                fix,
            )
