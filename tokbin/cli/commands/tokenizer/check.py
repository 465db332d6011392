"""tokbin tokenizer check"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import size

if TYPE_CHECKING:
    from tokbin.corpus.check_tokenizer import TokenizerReport

EXAMPLES = (
    "tokbin tokenizer check openai-community/gpt2 --from data/web",
    "tokbin tokenizer check model/ --against corpus/web",
)


def command(
    console: Console,
    tokenizer: Annotated[
        str | None, Argument(metavar="[TOKENIZER]", help="[default: the one stored in --against]")
    ] = None,
    inputs: Annotated[
        list[str] | None, Option("--from", metavar="PATH", help="Text to try it on. Repeatable.")
    ] = None,
    field: Annotated[str | None, Option(metavar="KEY", help="The key with the text. [default: text]")] = None,
    against: Annotated[
        str | None, Option(metavar="SOURCE", help="Fail unless it gives this source's ids here.")
    ] = None,
) -> None:
    """List a tokenizer's problems, its engine, and its bytes a token on your text."""
    report = tokbin.check_tokenizer(
        tokenizer, inputs or (), against=against, field=field, observer=console.observe
    )
    console.finish(report, _lines(report))
    console.check_strict()


def _lines(report: "TokenizerReport") -> Iterator[str]:
    yield f"{report.name}: {report.vocab_size:,} ids, engine {report.engine}"
    roles = {"EOS": report.eos_id, "BOS": report.bos_id, "pad": report.pad_id}
    yield ", ".join(f"no {role}" if number is None else f"{role} {number}" for role, number in roles.items())
    if report.bytes_per_token:
        yield f"{report.bytes_per_token:.2f} bytes a token, on {size(report.sampled_bytes)} of the input"
    if same := report.against:
        yield (
            f"gives the ids of {same.source} for all {same.n_documents:,} documents tried ({same.n_tokens:,} "
            f"tokens); {same.n_from_inputs:,} were read from the input again, and "
            f"{same.n_documents - same.n_from_inputs:,} decoded"
        )
