"""docs/python.md against the real package."""

import dataclasses
import inspect
import re
import typing

from manual import rows, spans
from support import ROOT

import tokbin
from tokbin.adapters import torch as adapters
from tokbin.format.settings import Settings

ROWS = rows(ROOT / "docs/python.md")
KEYWORD_TABLES = ("Settings", "Options of encode")
MADE_BY_TOKBIN = ("Batch", "DecodeStream", "Encoding", "Tokenizer")
# Members for tokbin's other modules, and not for users.
INTERNAL = {
    "Batch.has_boundaries",
    "Loader.settings_hash",
    "Mixture.choose",
    "Source.check_holds",
    "Source.draw_starts",
    "WriteResult.of",
    "WriteStats.of",
    "WriterConfig.to_settings",
}


def public_names():
    """Those of the two modules, and the dataclasses that their functions give."""
    names = {
        name: value
        for module in (tokbin, adapters)
        for name in dir(module)
        if not name.startswith("_")
        and getattr(value := getattr(module, name), "__module__", "").startswith(module.__name__)
    }
    for function in list(filter(inspect.isfunction, names.values())):
        for word in re.findall(r"\b[A-Z]\w+", str(inspect.signature(function).return_annotation)):
            if dataclasses.is_dataclass(result := function.__globals__.get(word)):
                names[word] = result
    return names


def arguments(function):
    kept = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in kept]))
    return re.sub(r"<object .*?>", "...", text).replace("'", '"')


def entries(name, value):
    """What the page must give: its arguments if users call it, its fields if not, and its members."""
    if inspect.isfunction(value):
        return {name + arguments(value)}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    is_result = fields and not all(field.kw_only for field in fields)
    if is_result or issubclass(value, Exception) or name in MADE_BY_TOKBIN:
        found = {name, *(f"{name}.{field.name}" for field in fields)}
    else:
        found = {name + arguments(value)}
    for member, held in vars(value).items():
        if f"{name}.{member}" in INTERNAL:
            continue
        if isinstance(held, property):
            found.add(f"{name}.{member}")
        elif inspect.isfunction(held) or isinstance(held, classmethod | staticmethod):
            found.add(f"{name}.{member}{arguments(getattr(value, member))}")
    return {entry for entry in found if "._" not in entry}


def first_column(heading):
    return [span for row in ROWS[heading] for span in spans(row[0])]


def listed():
    owner = None
    for span in (span for heading in ROWS if heading not in KEYWORD_TABLES for span in first_column(heading)):
        if span.startswith("."):
            yield owner + span
        else:
            owner = span.partition("(")[0]
            yield span


def test_the_page_has_each_public_name_with_its_arguments_and_no_other(mix, tiny):
    real = {entry for name, value in public_names().items() for entry in entries(name, value)}
    assert real - set(listed()) == set(), "add these to docs/python.md"

    # Attributes that a constructor sets are seen only on an object.
    error = tokbin.TokbinError("what")
    objects = [mix, mix.sources[0], tokbin.Loader(mix, 8, 1), tokbin.Tokenizer.load(tiny)("a"), error]
    attributes = {f"{type(each).__name__}.{name}" for each in objects for name in dir(each)}
    assert set(listed()) - real - attributes == set(), "docs/python.md has these, and tokbin has not"


def test_the_page_has_the_keywords_that_signatures_do_not_show():
    assert sorted(first_column("Settings")) == sorted(field.name for field in dataclasses.fields(Settings))
    unpacked = inspect.get_annotations(tokbin.Tokenizer.encode, eval_str=True)["options"]
    assert sorted(first_column("Options of encode")) == sorted(typing.get_args(unpacked)[0].__annotations__)
