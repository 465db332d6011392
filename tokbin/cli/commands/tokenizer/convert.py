"""tokbin tokenizer convert"""

import shlex
from typing import Annotated, Literal

from typer import Argument, Context, Option

from tokbin.cli.console import Console
from tokbin.cli.tokenizer_options import Special, SplitPattern, special_tokens

EXAMPLES = (
    "tokbin tokenizer convert cl100k_base tok/",
    "tokbin tokenizer convert tokenizer.model tok/ --split-pattern llama3 --special '<|end_of_text|>=128001'",
    "tokbin tokenizer convert openai-community/gpt2 gpt2.tiktoken",
)
_MOST_SHOWN = 8


def command(
    context: Context,
    tokenizer: Annotated[
        str, Argument(metavar="TOKENIZER", help="A file, a folder, a Hub id or a tiktoken encoding.")
    ],
    out: Annotated[str, Argument(metavar="OUT", help="A .json, .tiktoken or .tbm file, or a folder.")],
    to: Annotated[
        Literal["json", "folder", "tiktoken", "tbm", "pruned"] | None,
        Option(help="The format to write. [default: by OUT's name]"),
    ] = None,
    split_pattern: SplitPattern = None,
    special: Special = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are there.")] = False,
) -> None:
    """Write a tokenizer in another format, if that gives the same ids."""
    from tokbin.tokenizer.files import fetch
    from tokbin.tokenizer.formats.convert import convert

    console: Console = context.obj
    files = fetch(tokenizer, pattern=split_pattern, special_tokens=special_tokens(special))
    result = convert(files, out, to=to, overwrite=overwrite)
    lines = [f"wrote {result.path}: {result.vocab_size:,} ids"]
    if result.split_pattern:
        flags = ["--split-pattern", result.split_pattern]
        for text, number in list(result.special_tokens.items())[:_MOST_SHOWN]:
            flags += ["--special", f"{text}={number}"]
        lines.append(f"load it with: {shlex.join(flags)}")
        if (more := len(result.special_tokens) - _MOST_SHOWN) > 0:
            lines.append(f"it has {more:,} more special tokens, which --json lists")
    console.finish(result, lines)
