"""What an append takes, and what it takes over."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokbin.errors import Code, ResumeError
from tokbin.format import names
from tokbin.format.plan import InputFile, Plan
from tokbin.format.settings import Settings, flag
from tokbin.inputs.discovery import Inputs
from tokbin.storage import locate

_MUST_MATCH = ("valid", "parse_special", "fewest_tokens")  # the vocabulary is compared apart
_INHERITED = (
    *_MUST_MATCH,
    "field",
    "id_field",
    "pattern",
    "format",
    "separator",
    "encoding",
    "keep_crlf",
    "quoting",
    "bos",
    "eos",
    "bos_token",
    "eos_token",
    "dtype",
)


def inherited(held: Settings, given: Mapping[str, Any]) -> Settings:
    if given.get("split") == names.HOLDOUT_SPLIT:
        held = replace(held, valid=None)
    settings = Settings.given(given, Settings(**{name: getattr(held, name) for name in _INHERITED}))
    for name in _MUST_MATCH:
        if (now := getattr(settings, name)) != (then := getattr(held, name)):
            what, why = f"cannot append with {flag(name)} {now}", f"the source was built with {then}"
            raise ResumeError(Code.CANNOT_APPEND, what, why, f"leave out {flag(name)}, or use --overwrite")
    return settings


def only_new(found: Inputs, plans: list[Plan]) -> Inputs:
    """Refuses where a document might come in twice."""
    if any(plan.nonce for plan in plans):
        why = "the split was migrated or written from Python, so it is not known which files it holds"
        raise _refusal(why, "build the new files as a source of their own, and mix the two")
    held = {plan.path_of(file): file for plan in plans for file in plan.files}
    listed = {f"{found.roots[file.root].rstrip('/')}/{file.name}": file for file in found.files}
    # Links are resolved only for the files that a plain comparison leaves over, since it is slow.
    unlisted = {str(locate(path).resolved()): file for path, file in held.items() if path not in listed}
    lookalikes = {mark: path for path, file in unlisted.items() for mark in _marks(file)}
    copies = {tuple(_marks(file)): path for path, file in held.items() if file.size}
    new = []
    for path, file in listed.items():
        if old := held.get(path) or (unlisted.get(str(locate(path).resolved())) if unlisted else None):
            if old[2:] != file[2:]:
                raise _refusal(f"{path} has changed since the source took it", "put it back, or leave it out")
            continue
        if twin := copies.get(tuple(_marks(file))):
            raise _refusal(f"{path} seems to be {twin}, copied or moved", "leave it out")
        for mark in _marks(file):
            if (twin := lookalikes.get(mark)) and not locate(twin).stat():
                raise _refusal(f"{path} seems to be {twin}, moved", "move it back, or leave it out")
        new.append(file)
    return replace(found, files=new)


def _marks(file: InputFile) -> list[tuple[int, str]]:
    """A rename keeps the version, and a copy keeps the name."""
    return [(file.size, file.version), (file.size, posixpath.basename(file.name))] if file.size else []


def _refusal(why: str, fix: str) -> ResumeError:
    return ResumeError(
        Code.CANNOT_APPEND, "cannot append without repeating documents", why, f"{fix}; or use --overwrite"
    )
