"""The flags of the commands that put workers on input files."""

import re
from typing import Annotated, Literal

from typer import Option

From = Annotated[
    list[str] | None,
    Option("--from", metavar="PATH", help="A file, folder, glob or s3:// address. Repeatable."),
]
Field = Annotated[
    str | None, Option(metavar="KEY", help="The key with the text, as a.b if nested. [default: text]")
]
Pattern = Annotated[str | None, Option(metavar="GLOB", help="Take only these files of a folder.")]
Format = Annotated[
    str | None,
    Option(metavar="NAME", help="jsonl, json, parquet, arrow, csv or text. [default: by name]"),
]
Separator = Annotated[str | None, Option(metavar="TEXT", help=r"Cut text files here; \n is a newline.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The files' encoding. [default: utf-8]")]
KeepCrlf = Annotated[bool, Option("--keep-crlf", help="Leave CRLF in text and CSV files as it is.")]
Quoting = Annotated[
    str | None, Option(metavar="csv|none", help="Whether CSV and TSV fields are quoted. [default: detected]")
]
MaxRecord = Annotated[str | None, Option(metavar="SIZE", help="Refuse a longer record. [default: 256M]")]
MaxSkipped = Annotated[
    float | None, Option(metavar="FRACTION", help="The share of bad records allowed. [default: 0.01]")
]
UnitSize = Annotated[
    str | None, Option(metavar="SIZE", help="Input given to a worker at a time. [default: 32M to 1G]")
]
Executor = Annotated[Literal["auto", "ray", "threads"], Option(help="What runs the workers.")]
Workers = Annotated[int | None, Option(metavar="N", help="How many workers. [default: one a CPU]")]
Address = Annotated[str | None, Option(metavar="RAY_ADDRESS", help="A running Ray cluster.")]
StallSeconds = Annotated[float, Option(metavar="N", help="Retry a unit that is silent this long.")]


def unescaped(text: str) -> str:
    """A shell makes control characters hard to type."""
    meant = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([nrtf0\\])", lambda found: meant[found[1]], text)
