"""Writing a tokenizer out, in a format that holds it exactly."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokbin.errors import Code, ConfigError, bad_argument
from tokbin.storage import Location, PathLike, locate
from tokbin.tokenizer import special
from tokbin.tokenizer.bundle import TokenizerFiles
from tokbin.tokenizer.formats import pruned_files, tbm, tiktoken_file
from tokbin.tokenizer.formats.disassemble import parts_of
from tokbin.tokenizer.formats.objects import ROLES, SETTINGS
from tokbin.tokenizer.formats.published import CONFIG_FILES, MAIN_FILE
from tokbin.tokenizer.reference import Reference

_BY_SUFFIX = {".json": "json", ".tiktoken": "tiktoken", ".tbm": "tbm"}
FORMATS = (*_BY_SUFFIX.values(), "folder", "pruned")


@dataclass(frozen=True)
class Converted:
    path: Path | str
    format: str
    vocab_size: int
    # What the format has no room for, and must be given again on loading.
    split_pattern: str | None = None
    special_tokens: dict[str, int] = field(default_factory=dict)


def convert(
    files: TokenizerFiles, out: PathLike, *, to: str | None = None, overwrite: bool = False
) -> Converted:
    target, spec = locate(out), files.spec
    to = to or _format_of(target)
    ids = Reference(files.data, files.name, parse_special=False).vocabulary()  # which checks the file
    pattern, specials = None, {}
    contents: dict[Location, bytes]
    if to == "json":
        contents = {target: files.data}
    elif to == "folder":
        config = json.dumps(_config(files, ids), indent=1, ensure_ascii=False).encode()
        contents = {target / "tokenizer_config.json": config, target / MAIN_FILE: files.data}
    elif to == "pruned":
        contents = {target / name: data for name, data in pruned_files.to_texts(spec).items()}
        pattern = parts_of(spec, pruned_files.FORM).pattern
    else:
        form = {"tiktoken": tiktoken_file, "tbm": tbm}[to]
        parts = parts_of(spec, form.FORM)
        contents, pattern, specials = {target: form.write(parts)}, parts.pattern, parts.special_tokens
    _write(target, contents, overwrite)
    return Converted(target.public, to, max(ids.values(), default=-1) + 1, pattern, specials)


def _format_of(target: Location) -> str:
    suffix = Path(target.name).suffix.lower()
    if suffix in (".model", ".txt"):  # surely meant as a file
        raise bad_argument("--to", None, f"given for {target.name}: one of {', '.join(FORMATS)}")
    return _BY_SUFFIX.get(suffix, "folder")


def _config(files: TokenizerFiles, ids: dict[str, int]) -> dict[str, Any]:
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    for given in (files.configs.get(name, {}) for name in reversed(CONFIG_FILES)):
        config |= {key: given[key] for key in SETTINGS if given.get(key) is not None}
        for role in ROLES:
            token = given.get(role)
            token = token.get("content") if isinstance(token, dict) else token
            if isinstance(token, str) and token in ids:  # transformers would add any other
                config[role] = token
    roles: tuple[special.Role, ...] = ("bos", "eos")
    for end in roles:
        with suppress(ConfigError):
            config.setdefault(f"{end}_token", special.choose(end, None, files, ids).token)
    return config


def _write(target: Location, contents: dict[Location, bytes], overwrite: bool) -> None:
    is_file = target in contents
    if (isinstance(target.public, Path) and target.public.is_dir()) if is_file else target.stat():
        why = "it is a folder" if is_file else "it is a file, and this format is a folder"
        raise ConfigError(Code.TARGET_EXISTS, f"{target} exists", why, "choose another name")
    for file, data in contents.items():
        if not overwrite and file.stat() and file.read() != data:
            fix = "add --overwrite, or choose another name"
            raise ConfigError(Code.TARGET_EXISTS, f"{file} exists", "it has other content", fix)
    for file, data in contents.items():
        file.write(data)
