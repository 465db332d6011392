"""The command line. A command parses, calls the library and renders; `run` owns flags and exit codes."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated

import typer

import tokbin
from tokbin.cli import commands
from tokbin.cli.console import Console, Interrupted, UsageError
from tokbin.errors import Code, TokbinError, as_tokbin_error

EVERY_COMMAND = "Every command takes --json, --no-color and --strict."

app = typer.Typer(
    rich_markup_mode=None,  # rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _add_commands(group: typer.Typer, package: ModuleType) -> None:
    """A module is a command, and a package a group of them."""
    for _, name, is_package in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{name}")
        if is_package:
            inner = typer.Typer(rich_markup_mode=None, callback=_name_the_command, help=module.__doc__)
            _add_commands(inner, module)
            group.add_typer(inner, name=name)
        else:
            examples = "\n".join(f"  {line}" for line in module.EXAMPLES)
            group.command(name, epilog=f"\b\nExamples:\n{examples}\n\n{EVERY_COMMAND}")(module.command)


def _name_the_command(context: typer.Context) -> None:
    context.obj.command = f"{context.info_name} {context.invoked_subcommand}"


_add_commands(app, commands)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON document, also on failure.")] = False,
    no_color: Annotated[bool, typer.Option("--no-color", help="Print no colour (or set NO_COLOR).")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a warning, before publishing.")] = False,
) -> None:
    """Turn a text corpus into token shards for pretraining, and feed them to GPUs."""
    context.obj.command = context.invoked_subcommand
    if version:
        context.obj.finish({"version": tokbin.__version__}, [f"tokbin {tokbin.__version__}"])
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise UsageError(
            Code.USAGE, "no command was given", "tokbin needs one, such as build", "see tokbin --help"
        )


def run(arguments: Sequence[str]) -> int:
    if "_TOKBIN_COMPLETE" in os.environ:
        app(prog_name="tokbin")  # answers the shell, and exits
    arguments, flags = _take_common_flags(list(arguments))
    console = Console(json="--json" in flags, color="--no-color" not in flags, strict="--strict" in flags)
    error: TokbinError | None = None
    try:
        command = typer.main.get_command(app)
        with command.make_context(
            "tokbin", arguments if arguments or flags else ["--help"], obj=console
        ) as context:
            command.invoke(context)
    except typer.Exit:
        pass
    except KeyboardInterrupt:
        error = Interrupted(Code.INTERRUPTED, "interrupted", "it was asked to stop", console.way_on)
    except TokbinError as failure:
        error = failure
    except typer.TyperException as failure:
        fix = f"see tokbin {console.command} --help" if console.command else "see tokbin --help"
        error = UsageError(Code.USAGE, "the command line is not valid", failure.format_message(), fix)
    except Exception as failure:
        error = as_tokbin_error(failure)
    return console.close(error)


def _take_common_flags(arguments: list[str]) -> tuple[list[str], set[str]]:
    """Taken out before parsing, so that they work anywhere and a usage error is JSON too."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flags = {"--json", "--no-color", "--strict"}.intersection(arguments[:end])
    return [word for word in arguments[:end] if word not in flags] + arguments[end:], flags
