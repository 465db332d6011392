"""The public interface as a set of statements. An addition adds some, and a break takes one away."""

import dataclasses
import inspect
import re
import sys

import typer

import tokbin
from tokbin.adapters import torch as adapters
from tokbin.cli import make_app
from tokbin.errors import Code

MADE_BY_TOKBIN = ("Batch", "DecodeStream", "Encoding", "Tokenizer")
# Public functions give these, though tokbin does not export them.
RESULTS = """DoctorReport ExportResult MigrateResult PackResult Removal RepairResult ShownDocument
SkippedRecord TokenizerReport UnpackResult""".split()
PROTOCOLS = ("__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__next__")


def statements():
    found = {f"Code.{name} is {code.value}" for name, code in Code.__members__.items()}
    found.update(_command("tokbin", typer.main.get_command(make_app())))
    for module, prefix in ((tokbin, ""), (adapters, "torch.")):
        for name in dir(module):
            if not name.startswith("_") and _is_ours(value := getattr(module, name), module):
                found.update(
                    _class(prefix + name, value) if inspect.isclass(value) else _call(prefix + name, value)
                )
    for module in [module for name, module in sys.modules.items() if name.startswith("tokbin.")]:
        for name in vars(module).keys() & RESULTS:
            found.update(_class(name, getattr(module, name)))
    return found


def attributes(corpus, tokenizer):
    """Those that a constructor sets are seen only on an object."""
    mix = tokbin.Mixture.from_config(corpus)
    loader, loaded = tokbin.Loader(mix, 8, 1), tokbin.Tokenizer.load(tokenizer)
    objects = [mix, mix.sources[0], loader, loader.batch(0), loaded, loaded("a"), tokbin.TokbinError("what")]
    return {f"{type(each).__name__}.{name}" for each in objects for name in dir(each) if name[0] != "_"}


def _is_ours(value, module=tokbin):
    home = getattr(value, "__module__", None) or ""
    return callable(value) and home.startswith("tokbin" if module is tokbin else "tokbin.adapters")


def _class(name, cls):
    yield name
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    yield from (f"{name}.{field.name}" for field in fields if field.name[0] != "_")
    yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-1] if _is_public_base(base))
    if issubclass(cls, tokbin.TokbinError):
        yield f"{name} exits with {cls.exit_code}"
    if name not in MADE_BY_TOKBIN and not issubclass(cls, Warning):
        is_result = fields and not all(field.kw_only for field in fields) and name != "SkipDocument"
        yield from (each for each in _call(name, cls) if not (is_result and " requires " in each))
    for member in {member for base in filter(_is_ours, cls.__mro__) for member in vars(base)}:
        if member in PROTOCOLS or member[0] != "_":
            yield f"{name}.{member}"
            value = getattr(cls, member)
            if member[0] != "_" and (inspect.isfunction(value) or inspect.ismethod(value)):
                yield from _call(f"{name}.{member}", value)


def _is_public_base(base):
    return hasattr(tokbin, base.__name__) if _is_ours(base) else base.__name__ != "Generic"


def _call(name, function):
    yield f"{name}()"
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(arguments):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}() takes {each.kind.description} arguments"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name}() takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name}() takes {each.name} by keyword"
        if each.default is each.empty:
            yield f"{name}() requires {each.name}"
        else:
            yield f"{name}() has {each.name}={re.sub('<.*>', '...', repr(each.default))}"


def _command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{name} takes argument {position}" for position in range(len(arguments)))
    yield from (f"{name} takes any number of arguments" for each in arguments if each.nargs == -1)
    for option in (each for each in command.params if each not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} takes {flag}" + ("" if option.is_flag else " VALUE")
            if option.multiple:
                yield f"{name} takes {flag} repeatedly"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)
