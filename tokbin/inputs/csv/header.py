"""What the first lines of a CSV file say: its separator and its columns."""

from __future__ import annotations

import csv
import re
from typing import BinaryIO, NamedTuple

from tokbin.errors import Code, DataError
from tokbin.format.settings import Settings
from tokbin.inputs.batch import FilePart
from tokbin.inputs.fields import Step, find_step

LONGEST_HEADER = 1 << 17  # also the csv module's limit on a field, unless it is raised
_NAMED_SEPARATOR = re.compile(r'"?sep=([^\w"\r\n])"?[,;\t]*\s*', re.ASCII | re.IGNORECASE)
_TSV_NAME = re.compile(r"\.tsv(\.\w+)?$", re.IGNORECASE)


class Header(NamedTuple):
    separator: str
    is_padded: bool  # a space follows each separator
    is_quoted: bool
    names: list[bytes]
    wanted: list[int]  # the text's column, and then the id's
    is_respelled: bool
    n_lines: int


def read_header(stream: BinaryIO, part: FilePart, settings: Settings) -> Header | None:
    """Leaves the stream at the first row. None if the file is blank."""
    separators = "\t,;|" if _TSV_NAME.search(part.location.name) else ",\t;|"
    line, n_lines = "", 0
    while not line.strip(" \t\r\n,;"):
        if not (line := _next_line(stream)):
            return None
        n_lines += 1
        if named := _NAMED_SEPARATOR.fullmatch(line):
            separators, line = named[1], ""
    is_quoted = settings.quoting != "none" and '"' in line
    while is_quoted and _ends_in_quotes(line, separators) and len(line) < LONGEST_HEADER:
        line, n_lines = line + (_next_line(stream) or '"'), n_lines + 1
    if len(line) >= LONGEST_HEADER:
        what, why = (
            f"{part.location} cannot be read as CSV",
            f"its header is over {LONGEST_HEADER:,} characters long",
        )
        raise DataError(Code.UNREADABLE_INPUT, what, why, "check the header's quotes, and --format")

    readings = {each: _names(line, each, is_quoted) for each in separators}
    separator = max(readings, key=lambda s: (bool(_step(readings[s], settings.field)), len(readings[s])))
    names, steps = readings[separator], []
    for flag, field in (("--field", settings.field), ("--id-field", settings.id_field)):
        if field:
            if not (step := _step(names, field)) or names.count(step.key) > 1:
                raise DataError(
                    Code.NO_USABLE_RECORD,
                    f"{part.location} has {'several columns' if step else 'no column'} {field!r}",
                    f"line {n_lines} is taken for its header, and names {str(names)[1:-1][:500]}",
                    f"name the right one with {flag}, or make the header the first line",
                )
            steps.append(step)
    return Header(
        separator,
        _is_padded(line, separator),
        is_quoted and names != _names(line, separator, False),
        [name.encode(errors="surrogateescape") for name in names],
        [names.index(step.key) for step in steps],
        steps[0].is_respelled,
        n_lines,
    )


def _next_line(stream: BinaryIO) -> str:
    return stream.readline(4 * LONGEST_HEADER).decode(errors="surrogateescape")


def _ends_in_quotes(line: str, separators: str) -> bool:
    return line.count('"') % 2 == 1 and bool(re.search(f'(^|[{re.escape(separators)}])"', line))


def _is_padded(line: str, separator: str) -> bool:
    return separator != "\t" and 0 < line.count(separator) == line.count(separator + " ")


def _names(line: str, separator: str, is_quoted: bool) -> list[str]:
    reader = csv.reader(
        [line.rstrip("\r\n").replace("\r", "")],
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=_is_padded(line, separator),
        strict=True,
    )
    try:
        return next(reader)
    except csv.Error:
        return [line.strip()]


def _step(names: list[str], field: str) -> Step | None:
    step = find_step(names, field)
    return step if step and step.rest is None else None
