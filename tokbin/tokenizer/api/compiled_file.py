"""The compiled file: a tokenizer with the kernel's tables ready, so that opening it parses no vocabulary.

    magic, 8 bytes | version, uint32 | sha256 of the rest | the two sections' sizes, uint64 | the sections

Each section is a zstd frame. The first has a line of JSON, then the tables as arrays. The second is
tokenizer.json, byte for byte, and stays packed until something needs it. Numbers are little-endian.
"""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tokbin import native
from tokbin.errors import Code, FormatError, IntegrityError, Issue
from tokbin.format.meta import Vocabulary
from tokbin.native.pipeline import AddedToken, Model, Pipeline, Stage
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.zstd import zstd

MAGIC = b"\x89TOKBIN\n"
VERSION = 1

_HEAD = struct.Struct("<8sI32s")
_SIZES = struct.Struct("<QQ")
_LEVEL = 9
_PLAIN_FIELDS = ("pad_id", "parse_special", "post_processor", "decoder", "special_ids")


@dataclass(frozen=True)
class PackedFiles:
    path: str
    name: str
    frame: bytes
    configs: dict[str, dict[str, Any]]

    def unpack(self) -> TokenizerFiles:
        try:
            return TokenizerFiles(self.name, zstd.decompress(self.frame), self.configs)
        except zstd.ZstdError as error:
            raise _damaged(self.path, str(error)) from None


@dataclass(frozen=True)
class Compiled:
    core: Core  # without a pipeline unless this kernel can take its tables
    made_from: dict[str, str]  # the sha256 of each file that was saved beside it


def dumps(core: Core, configs: dict[str, dict[str, Any]], made_from: dict[str, str]) -> bytes:
    pipeline, arrays = _flattened(core.pipeline, core.kernel) if core.pipeline and core.kernel else (None, [])
    header = {
        **{name: getattr(core, name) for name in _PLAIN_FIELDS},
        "vocabulary": asdict(core.vocabulary),
        "issues": [asdict(issue) for issue in core.issues if issue.code != Code.STALE_COMPILED],
        "configs": configs,
        "made_from": made_from,
        "kernel": native.KERNEL_VERSION,
        "pipeline": pipeline,
    }
    tables = b"".join([json.dumps(header).encode(), b"\n", *arrays])
    sections = [zstd.compress(section, _LEVEL) for section in (tables, core.files.data)]
    body = b"".join([_SIZES.pack(*map(len, sections)), *sections])
    return _HEAD.pack(MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def loads(data: bytes, path: str) -> Compiled:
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
    try:
        return _parsed(body, path)
    except (ValueError, TypeError, LookupError, AttributeError, zstd.ZstdError) as error:
        raise _damaged(path, f"it is malformed ({type(error).__name__}: {error})") from None


def opened(core: Core, path: str) -> Core:
    """Gives the kernel its tables now. It trusts none, so wrong ones under a right checksum are safe."""
    try:
        _ = core.kernel
    except (ValueError, TypeError) as error:
        raise _damaged(path, f"the kernel refuses its tables: {str(error)[:100]}") from None
    return core


def _damaged(path: str, why: str) -> IntegrityError:
    fix = "copy it again; or delete it, load the tokenizer.json that was saved with it, and save that"
    return IntegrityError(Code.DAMAGED_COMPILED, f"the compiled tokenizer {path} is damaged", why, fix)


def _parsed(body: memoryview, path: str) -> Compiled:
    size, rest = _SIZES.unpack_from(body)
    sections = body[_SIZES.size :]
    if size + rest != len(sections):
        raise ValueError("the sections' sizes are wrong")
    tables = zstd.decompress(sections[:size])
    end = tables.index(b"\n")
    header = json.loads(tables[:end])
    vocabulary = Vocabulary(**header["vocabulary"])
    is_usable = header["pipeline"] and header["kernel"] == native.KERNEL_VERSION and native.AVAILABLE
    core = Core(
        source=PackedFiles(path, vocabulary.name, bytes(sections[size:]), header["configs"]),
        vocabulary=vocabulary,
        # A later release may know more codes.
        issues=[_issue(each) for each in header["issues"] if each["code"] in set(Code)],
        pipeline=_pipeline(header["pipeline"], memoryview(tables)[end + 1 :]) if is_usable else None,
        **{name: header[name] for name in _PLAIN_FIELDS},
    )
    return Compiled(core, header["made_from"])


def _issue(stored: dict[str, Any]) -> Issue:
    issue = Issue(Code(stored["code"]), stored["level"], stored["message"], stored["count"])
    is_engine = issue.code == Code.ENGINE_CHOSEN  # it names this machine's instructions
    return replace(issue, message=f"engine: native ({native.instruction_set()})") if is_engine else issue


def _flattened(pipeline: Pipeline, tables: native.Tables) -> tuple[dict[str, Any], list[bytes]]:
    model = pipeline.model
    left, right, merged = model.merges[tables.effective_ranks()].T
    # Ids mostly count up, so their differences pack to nearly nothing.
    columns = [np.diff(model.offsets), _steps(model.ids), left, right, _steps(merged), model.byte_ids]
    settings = {
        "lengths": list(map(len, columns)),
        "model": {
            name: getattr(model, name) for name in ("ignores_merges", "first_internal_id", "takes_fewest")
        },
        "family": pipeline.family,
        "stages": [pipeline.normalizer, pipeline.pre_tokenizer],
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
        **settings["model"],
        has_only_effective=True,
    )
    stages = [Stage(tuple(AddedToken(*each) for each in added), *rest) for added, *rest in settings["stages"]]
    return Pipeline(model, settings["family"], *stages)


def _steps(ids: native.Ids) -> native.Ids:
    return np.diff(ids, prepend=np.uint32(0))  # wraps around, as the sum will
