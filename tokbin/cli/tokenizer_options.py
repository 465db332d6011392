"""The options that complete a vocabulary file which holds no split pattern or special tokens."""

import re
from typing import Annotated

from typer import Option

from tokbin.errors import bad_argument

SplitPattern = Annotated[
    str | None,
    Option(
        metavar="NAME", help="How a .tiktoken, .tbm or vocab.txt splits text: gpt2, cl100k... or a regex."
    ),
]
Special = Annotated[
    list[str] | None,
    Option(metavar="TOKEN[=ID]", help="A special token for such a file. Repeatable."),
]


def special_tokens(given: list[str] | None) -> dict[str, int | None]:
    tokens: dict[str, int | None] = {}
    for each in given or ():
        found = re.fullmatch(r"(.*)=(-?[0-9]{1,20})", each, re.DOTALL)
        text, number = (found[1], int(found[2])) if found else (each, None)
        if text in tokens:
            raise bad_argument("--special", text, "given once")
        tokens[text] = number
    return tokens
