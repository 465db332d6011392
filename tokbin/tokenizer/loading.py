"""From any way of naming a tokenizer to its tokenizer.json."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from tokbin.errors import Code, ConfigError, bad_argument
from tokbin.format.settings import Settings
from tokbin.storage import Location, locate
from tokbin.tokenizer.api import saved_folder
from tokbin.tokenizer.files import MAIN_FILE, TokenizerFiles, unusable
from tokbin.tokenizer.formats import objects, pruned_files, published, tbm, tiktoken_file
from tokbin.tokenizer.formats.assemble import SpecialTokens
from tokbin.tokenizer.formats.published import CONFIG_FILES, read_if_there
from tokbin.tokenizer.formats.split_patterns import NAMES

if TYPE_CHECKING:
    from tokbin.tokenizer.loaded import LoadedTokenizer

__all__ = ["CONFIG_FILES", "MAIN_FILE", "SpecialTokens", "TokenizerFiles", "fetch", "unusable"]

_HUB_ID = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(.+))?")
_FILE_SUFFIXES = (".json", saved_folder.SUFFIX, ".tiktoken", ".tbm", ".model", ".txt")
_BARE_FORMATS = (tbm, pruned_files, tiktoken_file)  # these hold no split pattern
_SENTENCEPIECE = re.compile(rb"\n.\n.{1,40}\x15", re.DOTALL)  # a protobuf's first piece, up to its score


def fetch(
    tokenizer: object,
    *,
    revision: str | None = None,
    pattern: str | None = None,
    special_tokens: SpecialTokens | None = None,
) -> TokenizerFiles:
    """`revision` is for a Hub id. `pattern` and `special_tokens` are for the files that hold neither."""
    is_name = isinstance(tokenizer, str | os.PathLike | Location)
    location = _file_at(tokenizer) if isinstance(tokenizer, str | os.PathLike | Location) else None
    if revision is not None and (location or not is_name):
        raise bad_argument("revision", revision, "left out unless the tokenizer is a Hub id")
    if location:
        data = location.read()
        if saved_folder.is_compiled(location, data):
            return _alone(saved_folder.read(location, data).files, pattern, special_tokens)
        for form in _BARE_FORMATS:
            if form.recognises(location.name, data):
                if pattern is None:
                    raise _needs_pattern(location)
                return TokenizerFiles.of(location.name, form.read(location, data, pattern, special_tokens))
        if _SENTENCEPIECE.match(data):
            fix = "give the model's tokenizer.json; transformers' save_pretrained writes one"
            raise unusable(str(location), "it is a SentencePiece model", fix)
        files = published.from_file(location, data)
    else:
        files = _by_name(tokenizer, revision) if is_name else objects.files_of(tokenizer)
    return _alone(files, pattern, special_tokens)


def _alone(
    files: TokenizerFiles, pattern: str | None, special_tokens: SpecialTokens | None
) -> TokenizerFiles:
    for flag, value in (("--split-pattern", pattern), ("--special", special_tokens or None)):
        if value is not None and files.spec:  # a file of no known kind is the greater fault
            raise bad_argument(flag, value, f"left out, since {files.name} has its own")
    return files


def _file_at(path: str | os.PathLike[str] | Location) -> Location | None:
    location = locate(path)
    for file in (location, location / MAIN_FILE, location / "tokenizer.model"):
        if file.stat():
            return file
    listing = location / pruned_files.VISIBLE  # WordPiece has a file of this name too
    return listing if pruned_files.recognises(listing.name, read_if_there(listing) or b"") else None


def _by_name(name: object, revision: str | None) -> TokenizerFiles:
    hub_id = _HUB_ID.fullmatch(name) if isinstance(name, str) else None
    if hub_id is None or hub_id[1].endswith(_FILE_SUFFIXES) or os.path.isdir(hub_id[1]):
        raise ConfigError(
            Code.TOKENIZER_NOT_FOUND,
            f"no tokenizer at {name}",
            f"it is neither a file nor a folder that holds a {MAIN_FILE}",
            "check the path; transformers' save_pretrained writes such a folder",
        )
    if revision and hub_id[2] not in (None, revision):
        raise bad_argument("revision", revision, f"left out, since {name} names another")
    revision = revision or hub_id[2]
    encoding = None if revision else objects.tiktoken_encoding(hub_id[1])
    return objects.files_of(encoding) if encoding else published.from_hub(hub_id[1], revision)


def _needs_pattern(location: Location) -> ConfigError:
    return ConfigError(
        Code.NO_SPLIT_PATTERN,
        f"{location} needs a split pattern",
        "such a file does not say how text is split, and a wrong guess would give wrong ids",
        f"give --split-pattern: the regex that it was trained with, or one of {', '.join(NAMES)}",
    )


def load_for_build(
    source: object,
    settings: Settings,
    engine: str = "auto",
    *,
    pattern: str | None = None,
    special_tokens: SpecialTokens | None = None,
) -> LoadedTokenizer:
    """With the BOS, EOS and type of id that the settings ask for."""
    from tokbin.tokenizer.loaded import check_options, prepare

    check_options(source, settings)
    return prepare(fetch(source, pattern=pattern, special_tokens=special_tokens), settings, engine)
