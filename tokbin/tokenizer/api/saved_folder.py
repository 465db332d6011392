"""The folder that `Tokenizer.save` writes, and whether its compiled file may stand for the others."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from tokbin.errors import Code, CompatibilityError, ConfigError, Issue
from tokbin.storage import Location, PathLike, locate
from tokbin.tokenizer.api import compiled_file
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.api.for_transformers import config_of
from tokbin.tokenizer.files import CONFIG_FILE, MAIN_FILE

SUFFIX = ".tokbin"
COMPILED_FILE = "tokenizer" + SUFFIX


def write(core: Core, path: PathLike, overwrite: bool) -> Path | str:
    folder, config = locate(path), config_of(core)
    files = {MAIN_FILE: core.files.data, CONFIG_FILE: json.dumps(config, indent=1).encode()}
    made_from = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files[COMPILED_FILE] = compiled_file.dumps(core, {CONFIG_FILE: config}, made_from)
    # A model's own config holds more than this one does.
    for name in () if overwrite or (folder / COMPILED_FILE).stat() else (MAIN_FILE, CONFIG_FILE):
        if (folder / name).stat() and (folder / name).read() != files[name]:
            what, why = f"cannot save the tokenizer to {folder}", f"it holds another {name}"
            raise ConfigError(Code.TARGET_EXISTS, what, why, "choose another folder, or pass overwrite=True")
    for name, data in files.items():
        (folder / name).write(data)
    return folder.public


def find(source: object) -> tuple[Core | None, list[Issue]]:
    """The compiled file that `source` is, or that it holds."""
    if not isinstance(source, str | os.PathLike | Location):
        return None, []
    location = locate(source)
    if location.stat():
        head, _ = location.read_range(0, len(compiled_file.MAGIC))
        return read(location, location.read()) if is_compiled(location, head) else None, []
    if not (file := location / COMPILED_FILE).stat():
        return None, []
    try:
        return read(file, file.read()), []
    except CompatibilityError as stale:
        return None, [Issue(stale.code, "warning", f"{stale.what}, since {stale.why}; save it again")]


def is_compiled(file: Location, data: bytes) -> bool:
    return file.name.endswith(SUFFIX) or data.startswith(compiled_file.MAGIC)


def read(file: Location, data: bytes) -> Core:
    found = compiled_file.loads(data, str(file))
    # Under another name it is a copy, and the files beside it may be another tokenizer's.
    for name in (MAIN_FILE, CONFIG_FILE) if file.name == COMPILED_FILE else ():
        other = file.parent / name
        if other.stat() and hashlib.sha256(other.read()).hexdigest() != found.made_from.get(name):
            why, fix = f"the {name} beside it has changed", "load the folder, and save it again"
            raise CompatibilityError(Code.STALE_COMPILED, f"{file} is out of date and was not used", why, fix)
    return found.core
