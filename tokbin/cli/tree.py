"""Typer's commands, made from the modules in `commands`: a module is a command, and a package a group."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from types import ModuleType
from typing import Any

import typer

EVERY_COMMAND = "Every command takes --json, --no-color and --strict."


def add_commands(group: typer.Typer, package: ModuleType, words: Sequence[str]) -> None:
    """Only the one that the words name, if they do, since each adds to the start-up."""
    modules = list(pkgutil.iter_modules(package.__path__))
    for _, name, is_package in [module for module in modules if module.name in words[:1]] or modules:
        module = importlib.import_module(f"{package.__name__}.{name}")
        if is_package:
            inner = typer.Typer(rich_markup_mode=None, callback=_name_the_command, help=module.__doc__)
            add_commands(inner, module, words[1:])
            group.add_typer(inner, name=name)
        else:
            examples = "\n".join(f"  {line}" for line in module.EXAMPLES)
            epilog = f"\b\nExamples:\n{examples}\n\n{EVERY_COMMAND}"
            group.command(name, help=module.command.__doc__, epilog=epilog)(_for_typer(module.command))


def _name_the_command(context: typer.Context) -> None:
    context.obj.command = f"{context.info_name} {context.invoked_subcommand}"


def _for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Typer gives a context and single options; a command takes the console, and some options in groups."""
    flat = [_keyword("context", typer.Context)]
    groups: dict[str, Any] = {}
    for each in list(signature(command).parameters.values())[1:]:
        if is_dataclass(each.annotation):
            groups[each.name] = each.annotation
            flat += (_keyword(field.name, field.type, field.default) for field in fields(each.annotation))
        else:
            flat.append(_keyword(each.name, each.annotation, each.default))

    def call(context: typer.Context, **given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(context.obj, **given)

    call.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


def _keyword(name: str, annotation: object, default: object = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
