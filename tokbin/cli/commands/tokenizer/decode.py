"""tokbin tokenizer decode"""

import re
from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli import pipes
from tokbin.cli.console import Console
from tokbin.cli.options import Supplement
from tokbin.errors import Code, DataError, OutOfRangeError

EXAMPLES = (
    "echo 15496 11 995 | tokbin tokenizer decode openai-community/gpt2",
    "tokbin tokenizer encode tok/ book.txt | tokbin tokenizer decode tok/ | cmp - book.txt",
)
_SEPARATORS = bytes.maketrans(b",[]", b"   ")
_ID = re.compile(rb"-?\d{1,20}")


def command(
    console: Console,
    *,
    source: Annotated[str, Argument(metavar="TOKENIZER")],
    path: Annotated[
        str,
        Argument(
            metavar="[FILE]",
            help="Ids between spaces or commas. [default: standard input]",
            show_default=False,
        ),
    ] = "-",
    skip_special_tokens: Annotated[
        bool, Option("--skip-special-tokens", help="Leave out the special tokens.")
    ] = False,
    supplement: Supplement,
) -> None:
    """Turn each line of ids into text."""
    tokenizer = tokbin.Tokenizer.load(source, **supplement.keywords())
    pipes.warn(console, tokenizer.issues)

    def decode(line: bytes, number: int) -> str:
        words, where = line.translate(_SEPARATORS).split(), pipes.place(path, number)
        if not all(map(_ID.fullmatch, words)):
            wrong = next(word for word in words if not _ID.fullmatch(word))
            why, fix = (
                f"{wrong[:40].decode(errors='replace')!r} is not an id",
                "give integers between spaces or commas",
            )
            raise DataError(Code.BAD_TEXT, f"cannot decode {where}", why, fix)
        try:
            return tokenizer.decode(map(int, words), skip_special_tokens=skip_special_tokens)
        except OutOfRangeError as error:
            raise OutOfRangeError(error.code, f"{where}: {error.what}", error.why, error.fix) from None

    kept: list[str] = []
    for lines, first, end in pipes.read_lines(path):
        texts = [decode(line, number) for number, line in enumerate(lines, first)]
        if console.json:
            kept += texts
        elif not pipes.write_lines(texts, end):
            break
    console.finish({"texts": kept}, [])
