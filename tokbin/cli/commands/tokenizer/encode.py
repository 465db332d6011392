"""tokbin tokenizer encode"""

from typing import Annotated, Literal

from typer import Argument, Option

import tokbin
from tokbin.cli import pipes
from tokbin.cli.console import Console
from tokbin.cli.options import Supplement
from tokbin.errors import Code, DataError

EXAMPLES = (
    "echo 'Hello, world' | tokbin tokenizer encode openai-community/gpt2",
    "tokbin tokenizer encode tok/ book.txt --whole | wc -w",
)


def command(
    console: Console,
    *,
    source: Annotated[str, Argument(metavar="TOKENIZER")],
    path: Annotated[
        str, Argument(metavar="[FILE]", help="UTF-8 text. [default: standard input]", show_default=False)
    ] = "-",
    whole: Annotated[bool, Option("--whole", help="Take all the input as one text.")] = False,
    add_special_tokens: Annotated[
        bool, Option("--add-special-tokens", help="Apply the tokenizer's template.")
    ] = False,
    parse_special: Annotated[
        bool, Option("--parse-special", help="Turn special-token strings in the text into their ids.")
    ] = False,
    fewest_tokens: Annotated[
        bool, Option("--fewest-tokens", help="Spell each piece in the fewest tokens, and not by merging.")
    ] = False,
    engine: Annotated[Literal["auto", "native", "tokenizers"], Option()] = "auto",
    supplement: Supplement,
) -> None:
    """Turn each line of text into a line of ids."""
    tokenizer = tokbin.Tokenizer.load(
        source,
        **supplement.keywords(),
        engine=engine,
        parse_special=parse_special,
        fewest_tokens=fewest_tokens or None,
    )
    pipes.warn(console, tokenizer.issues)
    kept: list[list[int]] = []
    for lines, first, end in pipes.read_lines(path, whole=whole):
        texts = [_text(line, path, number) for number, line in enumerate(lines, first)]
        rows = [each.ids for each in tokenizer.encode_batch(texts, add_special_tokens=add_special_tokens)]
        if console.json:
            kept += rows
        elif not pipes.write_lines([" ".join(map(str, ids)) for ids in rows], end):
            break
    console.finish({"ids": kept}, [])


def _text(data: bytes, path: str, line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        where = pipes.place(path, line + data.count(b"\n", 0, error.start))
        why = f"it is not UTF-8 (the byte 0x{data[error.start]:02X})"
        raise DataError(
            Code.BAD_TEXT, f"cannot encode {where}", why, "convert it first, as with iconv"
        ) from None
