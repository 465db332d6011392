"""The command line. A command parses, calls the library and renders; `run` owns flags and exit codes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Annotated

import typer

import tokbin
from tokbin.cli import commands
from tokbin.cli.console import Console, Interrupted, UsageError
from tokbin.cli.tree import add_commands
from tokbin.errors import Code, TokbinError, as_tokbin_error


def make_app(words: Sequence[str] = ()) -> typer.Typer:
    """With every command, unless the words begin with the name of one."""
    app = typer.Typer(
        callback=_root,
        invoke_without_command=True,
        rich_markup_mode=None,  # rich would double the time that --help takes
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    add_commands(app, commands, words)
    return app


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
        make_app()(prog_name="tokbin")  # answers the shell, and exits
    arguments, flags = _take_common_flags(list(arguments) or ["--help"])
    console = Console(json="--json" in flags, color="--no-color" not in flags, strict="--strict" in flags)
    error: TokbinError | None = None
    try:
        command = typer.main.get_command(make_app(arguments))
        with command.make_context("tokbin", arguments, obj=console) as context:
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
