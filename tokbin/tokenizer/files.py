"""Getting a tokenizer.json, and the config files beside it, from a path or the Hub."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tokbin.errors import Code, ConfigError, MissingFileError, bad_argument, needs_extra
from tokbin.storage import Location, concurrently, locate

MAIN_FILE = "tokenizer.json"
_MODEL_CONFIGS = ("config.json", "generation_config.json")
_CHAT_TEMPLATE = "chat_template.jinja"
# The most trusted come first.
CONFIG_FILES = ("tokenizer_config.json", "special_tokens_map.json", *_MODEL_CONFIGS, _CHAT_TEMPLATE)
_SEQUENCE_KEYS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
}

_HUB_ID = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(.+))?")


@dataclass(frozen=True)
class TokenizerFiles:
    name: str
    data: bytes
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_stored: bool = False  # with a build, so that its config names the BOS and EOS that were chosen

    @cached_property
    def spec(self) -> dict[str, Any]:
        spec = _parse(self.data, self.name)
        if not isinstance(spec.get("model"), dict):
            raise unusable(self.name, 'it has no "model", so it is some other JSON file')
        return spec

    @property
    def special_tokens(self) -> list[str]:
        return [entry["content"] for entry in self.spec.get("added_tokens") or () if entry.get("special")]

    def steps(self, part: str) -> list[dict[str, Any]]:
        """Of the normalizer, pre_tokenizer or post_processor, with each Sequence opened."""

        def opened(step: object) -> list[dict[str, Any]]:
            if not isinstance(step, dict):
                return []
            inner = step.get(_SEQUENCE_KEYS[part])
            return [each for one in inner for each in opened(one)] if isinstance(inner, list) else [step]

        return opened(self.spec.get(part))


def unusable(name: str, why: str, fix: str = "give a tokenizer.json, its folder or a Hub id") -> ConfigError:
    return ConfigError(Code.BAD_TOKENIZER, f"cannot use the tokenizer {name}", why, fix)


def fetch(tokenizer: object) -> TokenizerFiles:
    if isinstance(tokenizer, TokenizerFiles):
        return tokenizer
    if hasattr(tokenizer, "to_str"):  # a tokenizers.Tokenizer
        return TokenizerFiles("tokenizer", tokenizer.to_str().encode())
    if not isinstance(tokenizer, str | os.PathLike | Location):
        raise bad_argument("the tokenizer", tokenizer, "a tokenizer.json, its folder or a Hub id")
    location = locate(tokenizer)
    if location.stat():
        folder = location.parent
        if location.name != MAIN_FILE:  # then a model's bare ids may be another tokenizer's
            return _gather(
                location.name,
                location.read(),
                lambda name: _read(folder / name) if name not in _MODEL_CONFIGS else None,
            )
        return _gather(folder.name, location.read(), lambda name: _read(folder / name))
    if data := _read(location / MAIN_FILE):
        return _gather(location.name, data, lambda name: _read(location / name))
    hub_id = _HUB_ID.fullmatch(tokenizer) if isinstance(tokenizer, str) else None
    if hub_id is None or hub_id[1].endswith(".json") or os.path.isdir(hub_id[1]):
        raise ConfigError(
            Code.TOKENIZER_NOT_FOUND,
            f"no tokenizer at {tokenizer}",
            f"it is neither a file nor a folder that holds a {MAIN_FILE}",
            "check the path; transformers' save_pretrained writes such a folder",
        )
    return _from_hub(hub_id[1], hub_id[2])


def _from_hub(repository: str, revision: str | None) -> TokenizerFiles:
    with needs_extra("build", "a tokenizer from the Hub"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

    def download(name: str) -> bytes:
        # The cache comes first: it is quick, works offline, and keeps ids from changing under a resume.
        cached = try_to_load_from_cache(repository, name, revision=revision)
        if cached is not None and not isinstance(cached, str):
            raise FileNotFoundError(f"the repository has no {name}")
        return Path(cached or hf_hub_download(repository, name, revision=revision)).read_bytes()

    def optional(name: str) -> bytes | None:
        with suppress(Exception):
            return download(name)
        return None

    try:
        data = download(MAIN_FILE)
    except Exception as error:  # the Hub's client raises its HTTP library's errors too
        raise ConfigError(
            Code.TOKENIZER_NOT_FOUND,
            f"no tokenizer at {repository}",
            f"there is no such path, and the Hub gave no {MAIN_FILE} ({type(error).__name__})",
            "check the name and the network; a gated model needs HF_TOKEN",
        ) from None
    return _gather(repository, data, optional)


def _read(location: Location) -> bytes | None:
    with suppress(MissingFileError):
        return location.read() if location.stat() else None
    return None


def _gather(name: str, data: bytes, read: Callable[[str], bytes | None]) -> TokenizerFiles:
    found = zip(CONFIG_FILES, concurrently(read, CONFIG_FILES), strict=True)
    configs = {
        file: {"chat_template": content.decode(errors="replace")}
        if file == _CHAT_TEMPLATE
        else _parse(content, f"{name} ({file})")
        for file, content in found
        if content
    }
    return TokenizerFiles(name, data.removeprefix(b"\xef\xbb\xbf"), configs)


def _parse(data: bytes, name: str) -> dict[str, Any]:
    if data.startswith(b"version https://git-lfs"):
        raise unusable(name, "the file is a Git LFS pointer", "fetch the real file with `git lfs pull`")
    try:
        parsed = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise unusable(name, f"the file is not JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise unusable(name, "the file is not a JSON object")
    return parsed
