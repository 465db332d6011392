"""Reading a pipe by lines as they come, and answering each at once."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from io import BufferedReader
from typing import NamedTuple, cast

from tokbin.cli.console import Console, abandon_stdout
from tokbin.errors import Code, DataError, Issue

_BLOCK = 1 << 20


class Lines(NamedTuple):
    lines: list[bytes]
    first: int  # the number of the first, from 1
    end: bytes  # what follows each; nothing for a last line that has no newline


def warn(console: Console, issues: list[Issue]) -> None:
    """Of a tokenizer's issues, a filter shows only the warnings, and it never pads."""
    for issue in issues:
        if issue.level == "warning" and issue.code != Code.NO_PAD:
            console.observe(issue)
    console.check_strict()


def read_lines(path: str, *, whole: bool = False) -> Iterator[Lines]:
    """Gives the lines that have arrived, without waiting for more."""
    try:
        with nullcontext(cast(BufferedReader, sys.stdin.buffer)) if path == "-" else open(path, "rb") as file:
            first, unfinished = 1, bytearray()
            while block := file.read1(_BLOCK):
                unfinished += block
                if not whole and b"\n" in block:
                    *lines, rest = bytes(unfinished).split(b"\n")
                    yield Lines(lines, first, b"\n")
                    first, unfinished = first + len(lines), bytearray(rest)
            if unfinished:
                yield Lines([bytes(unfinished)], first, b"")
    except OSError as error:
        what = f"cannot read {_name(path)}"
        raise DataError(Code.UNREADABLE_INPUT, what, error.strerror or str(error), "check the path") from None


def write_lines(lines: list[str], end: bytes) -> bool:
    """Says whether anybody still reads. Only a terminal gets a newline that the input lacked."""
    end = b"\n" if sys.stdout.isatty() else end
    try:
        sys.stdout.buffer.write(b"".join(line.encode() + end for line in lines))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        abandon_stdout()
        return False
    return True


def place(path: str, line: int) -> str:
    return f"{_name(path)}, line {line}"


def _name(path: str) -> str:
    return "standard input" if path == "-" else path
