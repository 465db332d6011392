"""The compiled file: a tokenizer with the kernel's tables ready, so that opening it parses no vocabulary.

    magic, 8 bytes | version, uint32 | sha256 of the rest | the two sections' sizes, uint64 | the sections

Each section is a zstd frame. The first has a header, one line of JSON, then the tables as arrays. The second
is tokenizer.json, byte for byte. It stays packed until something needs it, as does the header's "summary",
which is a zstd frame in base64. Numbers are little-endian.

`Tokenizer.save` writes it into a folder, beside the two files that it stands for.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from tokbin import native
from tokbin.errors import Code, CompatibilityError, ConfigError, FormatError, IntegrityError, Issue
from tokbin.format.meta import Vocabulary
from tokbin.native.pipeline import (
    NO_ID,
    AddedToken,
    Model,
    Pipeline,
    Prefix,
    Rewrite,
    Stage,
    Unigram,
    WordModel,
    WordPiece,
)
from tokbin.storage import Location, PathLike, locate
from tokbin.tokenizer import special
from tokbin.tokenizer.files import CONFIG_FILE, MAIN_FILE, TokenizerFiles
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.tokenizer.summary import Summary
from tokbin.zstd import zstd

MAGIC = b"\x89TOKBIN\n"
VERSION = 1
SUFFIX = ".tokbin"
COMPILED_FILE = "tokenizer" + SUFFIX

_HEAD = struct.Struct("<8sI32s")
_SIZES = struct.Struct("<QQ")
_LEVEL = 9

# The header's keys. Version 1 may gain keys beside these, but these and their order are fixed.
_TOKENIZER_KEYS = ("pad_id", "parse_special", "post_processor", "decoder", "special_ids")
_VOCABULARY_KEYS = ("name", "fingerprint", "size", "dtype", "eos_id", "bos_id", "encoder")
_ISSUE_KEYS = ("code", "level", "message", "count")
_MODEL_KEYS = ("ignores_merges", "first_internal_id", "takes_fewest")
_ADDED_TOKEN_COLUMNS = ("text", "id", "is_plain_text", "takes_white_before", "takes_white_after")
_WORD_FAMILIES: dict[str, tuple[type[WordPiece | Unigram], tuple[str, ...], str]] = {
    "wordpiece": (
        WordPiece,
        ("cleans", "spaces_han", "strips_accents", "lowers", "prefix", "longest_word"),
        "<u4",
    ),
    "unigram": (Unigram, ("falls_back_on_bytes", "character_map"), "<f8"),
}
_SUMMARY_KEYS = ("special_tokens", "template_bos", "unknown_id", "unreachable_ids", "dropped_bytes")


def save(loaded: LoadedTokenizer, path: PathLike, overwrite: bool) -> Path | str:
    folder, config = locate(path), special.transformers_config(loaded.files, loaded.summary, loaded.pad_id)
    files = {MAIN_FILE: loaded.files.data, CONFIG_FILE: json.dumps(config, indent=1).encode()}
    made_from = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files[COMPILED_FILE] = dumps(loaded, {CONFIG_FILE: config}, made_from)
    # A model's own config holds more than this one does.
    for name in () if overwrite or (folder / COMPILED_FILE).stat() else (MAIN_FILE, CONFIG_FILE):
        if (folder / name).stat() and (folder / name).read() != files[name]:
            what, why = f"cannot save the tokenizer to {folder}", f"it holds another {name}"
            raise ConfigError(Code.TARGET_EXISTS, what, why, "choose another folder, or pass overwrite=True")
    for name, data in files.items():
        (folder / name).write(data)
    return folder.public


def find(source: object) -> tuple[LoadedTokenizer | None, list[Issue]]:
    """The compiled file that `source` is, or that it holds."""
    if not isinstance(source, str | os.PathLike | Location):
        return None, []
    location = locate(source)
    if location.stat():
        head, _ = location.read_range(0, len(MAGIC))
        return read(location, location.read()) if is_compiled(location, head) else None, []
    if not (file := location / COMPILED_FILE).stat():
        return None, []
    try:
        return read(file, file.read()), []
    except CompatibilityError as stale:
        return None, [Issue(stale.code, "warning", f"{stale.what}, since {stale.why}; save it again")]


def is_compiled(file: Location, data: bytes) -> bool:
    return file.name.endswith(SUFFIX) or data.startswith(MAGIC)


def read(file: Location, data: bytes) -> LoadedTokenizer:
    loaded, made_from = loads(data, str(file))
    # Under another name it is a copy, and the files beside it may be another tokenizer's.
    for name in (MAIN_FILE, CONFIG_FILE) if file.name == COMPILED_FILE else ():
        other = file.parent / name
        if other.stat() and hashlib.sha256(other.read()).hexdigest() != made_from.get(name):
            why, fix = f"the {name} beside it has changed", "load the folder, and save it again"
            raise CompatibilityError(Code.STALE_COMPILED, f"{file} is out of date and was not used", why, fix)
    return loaded


def opened(loaded: LoadedTokenizer, path: str) -> LoadedTokenizer:
    """Gives the kernel its tables now. It trusts none, so wrong ones under a right checksum are safe."""
    try:
        _ = loaded.kernel
    except (ValueError, TypeError) as error:
        raise _damaged(path, f"the kernel refuses its tables: {str(error)[:100]}") from None
    return loaded


def dumps(loaded: LoadedTokenizer, configs: dict[str, dict[str, Any]], made_from: dict[str, str]) -> bytes:
    """`made_from` has the sha256 of each file that is saved beside it."""
    pipeline, arrays = (
        _flattened(loaded.pipeline, loaded.kernel) if loaded.pipeline and loaded.kernel else (None, [])
    )
    is_of_words = loaded.pipeline and isinstance(loaded.pipeline.model, WordModel)
    header = {
        **_record(loaded, _TOKENIZER_KEYS),
        "vocabulary": _record(loaded.vocabulary, _VOCABULARY_KEYS),
        "issues": [_record(each, _ISSUE_KEYS) for each in loaded.issues if each.code != Code.STALE_COMPILED],
        "configs": configs,
        "made_from": made_from,
        "kernel": native.KERNEL_VERSION,
        "pipeline": None if is_of_words else pipeline,
        **({"words": pipeline} if is_of_words else {}),  # apart, so that 0.2.0 sees no tables
        "summary": _packed_summary(loaded.summary),  # 0.2.0 wrote none
    }
    tables = b"".join([json.dumps(header).encode(), b"\n", *arrays])
    sections = [zstd.compress(section, _LEVEL) for section in (tables, loaded.files.data)]
    body = b"".join([_SIZES.pack(*map(len, sections)), *sections])
    return _HEAD.pack(MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def loads(data: bytes, path: str) -> tuple[LoadedTokenizer, dict[str, str]]:
    """The tokenizer, which has no pipeline unless this kernel can take its tables, and `made_from`."""
    if len(data) < _HEAD.size + _SIZES.size or not data.startswith(MAGIC):
        raise _damaged(path, "it does not begin as a compiled tokenizer does")
    _, version, checksum = _HEAD.unpack_from(data)
    if version > VERSION:
        raise FormatError(
            Code.NEWER_COMPILED,
            f"{path} was written by a newer tokbin",
            f"its version is {version}, and this release reads {VERSION}",
            "upgrade tokbin; or delete the file, and load the tokenizer.json that was saved with it",
        )
    body = memoryview(data)[_HEAD.size :]
    if version != VERSION or hashlib.sha256(body).digest() != checksum:
        raise _damaged(path, "its checksum is wrong, so it was cut short or altered")
    with _parsing(path):
        return _parsed(body, path)


def _parsed(body: memoryview, path: str) -> tuple[LoadedTokenizer, dict[str, str]]:
    size, rest = _SIZES.unpack_from(body)
    sections = body[_SIZES.size :]
    if size + rest != len(sections):
        raise ValueError("the sections' sizes are wrong")
    tables = zstd.decompress(sections[:size])
    end = tables.index(b"\n")
    header = json.loads(tables[:end])
    vocabulary = Vocabulary(**_fields(header["vocabulary"], _VOCABULARY_KEYS))
    settings, parse = (
        (header["words"], _word_pipeline) if "words" in header else (header["pipeline"], _pipeline)
    )
    is_usable = settings and header["kernel"] == native.KERNEL_VERSION and native.AVAILABLE
    loaded = LoadedTokenizer(
        source=partial(_files, path, vocabulary.name, bytes(sections[size:]), header["configs"]),
        vocabulary=vocabulary,
        # A later release may know more codes.
        issues=[_issue(each) for each in header["issues"] if each["code"] in set(Code)],
        pipeline=parse(settings, memoryview(tables)[end + 1 :]) if is_usable else None,
        saved_summary=partial(_summary, path, header["summary"]) if "summary" in header else None,
        **_fields(header, _TOKENIZER_KEYS),
    )
    if loaded.pipeline and _largest_id(loaded.pipeline) >= vocabulary.size:
        raise ValueError("the tables have an id outside the vocabulary")
    return loaded, header["made_from"]


def _largest_id(pipeline: Pipeline) -> int:
    model, added = pipeline.model, pipeline.normalizer.added + pipeline.pre_tokenizer.added
    if isinstance(model, WordModel):
        ids = model.values if isinstance(model.options, WordPiece) else np.arange(len(model.values))
        written = (ids, np.array([model.unknown_id], np.int64))
    else:
        written = (model.ids[model.ids < model.first_internal_id], model.byte_ids[model.byte_ids != NO_ID])
    return max([*(int(ids.max(initial=0)) for ids in written), *(token.id for token in added)])


def _record(value: object, keys: Sequence[str]) -> dict[str, Any]:
    return {key: getattr(value, key) for key in keys}


def _fields(record: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: record[key] for key in keys}


def _files(path: str, name: str, frame: bytes, configs: dict[str, dict[str, Any]]) -> TokenizerFiles:
    with _parsing(path):
        return TokenizerFiles(name, zstd.decompress(frame), configs)


def _issue(stored: dict[str, Any]) -> Issue:
    issue = replace(Issue(**_fields(stored, _ISSUE_KEYS)), code=Code(stored["code"]))
    is_engine = issue.code == Code.ENGINE_CHOSEN  # it names this machine's instructions
    return replace(issue, message=f"engine: native ({native.instruction_set()})") if is_engine else issue


def _packed_summary(summary: Summary) -> str:
    tokens = sorted(sorted(summary.ids), key=summary.ids.__getitem__)  # `tokenizers` has a random order
    steps = np.diff([summary.ids[token] for token in tokens], prepend=0).tolist()
    record = _record(summary, _SUMMARY_KEYS) | {"tokens": tokens, "id_steps": steps}
    return base64.b64encode(zstd.compress(json.dumps(record, ensure_ascii=False).encode(), _LEVEL)).decode()


def _summary(path: str, packed: str) -> Summary:
    with _parsing(path):
        record = json.loads(zstd.decompress(base64.b64decode(packed)))
        ids = dict(zip(record["tokens"], accumulate(record["id_steps"]), strict=True))
        return Summary(ids=ids, **_fields(record, _SUMMARY_KEYS))


def _flattened(pipeline: Pipeline, tables: native.Tables) -> tuple[dict[str, Any], list[bytes]]:
    model = pipeline.model
    if isinstance(model, WordModel):
        return _flattened_words(pipeline, model)
    left, right, merged = model.merges[tables.effective_ranks()].T
    # Ids mostly count up, so their differences pack to nearly nothing.
    columns = [np.diff(model.offsets), _steps(model.ids), left, right, _steps(merged), model.byte_ids]
    settings = {
        "lengths": list(map(len, columns)),
        "model": _record(model, _MODEL_KEYS),
        "family": pipeline.family,
        "stages": [
            (list(map(attrgetter(*_ADDED_TOKEN_COLUMNS), stage.added)), stage.rewrite, stage.prefix)
            for stage in (pipeline.normalizer, pipeline.pre_tokenizer)
        ],
    }
    return settings, [*(column.astype("<u4").tobytes() for column in columns), model.data.tobytes()]


def _pipeline(settings: dict[str, Any], arrays: memoryview) -> Pipeline:
    bounds = np.cumsum(settings["lengths"])
    numbers = np.frombuffer(arrays, "<u4", bounds[-1]).astype(np.uint32)  # the copy is aligned
    sizes, ids, left, right, merged, byte_ids = np.split(numbers, bounds[:-1])
    model = Model(
        np.frombuffer(arrays[numbers.nbytes :], np.uint8),
        np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]),
        np.cumsum(ids, dtype=np.uint32),
        np.stack([left, right, np.cumsum(merged, dtype=np.uint32)], 1),
        byte_ids,
        **_fields(settings["model"], _MODEL_KEYS),
        has_only_effective=True,
    )
    return Pipeline(model, settings["family"], *(_stage(*each) for each in settings["stages"]))


def _flattened_words(pipeline: Pipeline, model: WordModel) -> tuple[dict[str, Any], list[bytes]]:
    settings = {
        "family": pipeline.family,
        "length": len(model.values),
        "unknown_id": model.unknown_id,
        "options": _record(model.options, _WORD_FAMILIES[pipeline.family][1]),
        "added": list(map(attrgetter(*_ADDED_TOKEN_COLUMNS), pipeline.normalizer.added)),
    }
    return settings, [
        np.diff(model.offsets).astype("<u4").tobytes(),
        model.values.tobytes(),
        model.data.tobytes(),
    ]


def _word_pipeline(settings: dict[str, Any], arrays: memoryview) -> Pipeline:
    options, keys, dtype = _WORD_FAMILIES[settings["family"]]
    sizes = np.frombuffer(arrays, "<u4", settings["length"])
    values = np.frombuffer(arrays, dtype, len(sizes), sizes.nbytes).copy()  # the copy is aligned
    model = WordModel(
        np.frombuffer(arrays[sizes.nbytes + values.nbytes :], np.uint8),
        np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]),
        values,
        settings["unknown_id"],
        options(**_fields(settings["options"], keys)),
    )
    return Pipeline(model, settings["family"], _stage(settings["added"], "nothing", "never"), Stage())


def _stage(rows: list[list[Any]], rewrite: Rewrite, prefix: Prefix) -> Stage:
    added = tuple(AddedToken(**dict(zip(_ADDED_TOKEN_COLUMNS, row, strict=True))) for row in rows)
    return Stage(added=added, rewrite=rewrite, prefix=prefix)


def _steps(ids: native.Ids) -> native.Ids:
    return np.diff(ids, prepend=np.uint32(0))  # wraps around, as the sum will


@contextmanager
def _parsing(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, zstd.ZstdError) as error:
        raise _damaged(path, f"it is malformed ({type(error).__name__}: {error})") from None


def _damaged(path: str, why: str) -> IntegrityError:
    fix = "copy it again; or delete it, load the tokenizer.json that was saved with it, and save that"
    return IntegrityError(Code.DAMAGED_COMPILED, f"the compiled tokenizer {path} is damaged", why, fix)
