"""Compiled and checked tokenizers in the user's cache folder. Whatever goes wrong here costs only time.

An entry is a checksum and two pickles, named by a hash of all that it was made from. Like `__pycache__`, it
is private to the code that wrote it; the compiled file is the format that lasts.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokbin import native
from tokbin.native.pipeline import Model
from tokbin.tokenizer.excerpts import Merges, outline_of
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.version import __version__

LEAST_JSON_BYTES = 256 << 10  # a smaller tokenizer compiles in a few milliseconds
MOST_BYTES = 256 << 20  # some thirty large vocabularies
_SUFFIX = ".compiled"


class Cached(NamedTuple):
    loaded: LoadedTokenizer  # as from `compile_files`
    outline: TokenizerFiles  # its `spec` is ready, but lacks the vocabulary and merges


def entry_for(files: TokenizerFiles, engine: str, *, parse_special: bool, fewest_tokens: bool) -> Path | None:
    """Where this tokenizer is kept, if it is one to keep."""
    if engine not in ("auto", "native") or not native.AVAILABLE or len(files.data) < LEAST_JSON_BYTES:
        return None
    options = parse_special, fewest_tokens, native.instruction_set()
    with suppress(OSError, RuntimeError, ImportError):  # there may be no home, or no `tokenizers`
        if folder := _folder():
            key = hashlib.sha256(repr((_versions(), options)).encode())
            key.update(files.data)
            return folder / (key.hexdigest() + _SUFFIX)
    return None


def read(entry: Path, files: TokenizerFiles) -> Cached | None:
    """`files` give the name and the configs, which are not kept."""
    with suppress(Exception), open(entry, "rb", opener=_without_waiting) as file:
        status = os.fstat(file.fileno())
        # A pickle can run code, so it must be one that nobody else could have written.
        if status.st_uid != os.getuid() or status.st_mode & 0o022 or status.st_size > MOST_BYTES:
            return None
        checksum, body = file.read(32), file.read()
        if checksum != _checksum(entry, body):
            return None
        pickles = BytesIO(body)
        loaded = pickle.load(pickles)
        loaded = replace(
            loaded, source=replace(files), vocabulary=replace(loaded.vocabulary, name=files.name)
        )
        with ThreadPoolExecutor(1) as meanwhile:  # the kernel makes its tables without the GIL
            kernel = meanwhile.submit(native.Tables, loaded.pipeline)
            summary, outline, merges = pickle.load(pickles)
        vars(loaded).update(kernel=kernel.result(), summary=summary, merges=merges)
        vars(outlined := replace(files))["spec"] = outline
        with suppress(OSError):
            os.utime(entry)  # the least recently used go first
        return Cached(loaded, outlined)
    return None


def write(entry: Path, compiled: LoadedTokenizer, files: TokenizerFiles) -> None:
    """For a tokenizer that has passed the probe. The entry appears whole, so writers need no lock."""
    if not (pipeline := compiled.pipeline) or not compiled.kernel:
        return
    with suppress(OSError, MemoryError):
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(_SUFFIX, dir=entry.parent)
        try:
            with open(handle, "wb") as file:
                if isinstance(model := pipeline.model, Model) and len(model.merges):
                    effective = model.merges[compiled.kernel.effective_ranks()]
                    model = replace(model, merges=effective, has_only_effective=True)
                bare = replace(
                    compiled, source=TokenizerFiles("", b""), pipeline=replace(pipeline, model=model)
                )
                merges = Merges.of(files.spec, compiled.summary.ids)
                parts = bare, (compiled.summary, outline_of(files.spec), merges)
                body = b"".join(pickle.dumps(part, protocol=5) for part in parts)
                file.writelines([_checksum(entry, body), body])
            os.replace(partial, entry)
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(entry.parent)


def _folder() -> Path | None:
    if (given := os.environ.get("TOKBIN_CACHE")) == "off":
        return None
    base = Path(given or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tokbin"))
    return base.expanduser() / "tokenizers"


@cache
def _versions() -> list[Any]:
    """The files' times too, since a checkout's code changes while its version stays."""
    from tokbin.tokenizer.reference import VERSION

    package = Path(__file__).parents[1]
    paths = [package / "errors.py", package / "format/meta.py"]
    paths += [*package.glob("native/*.*"), *package.glob("tokenizer/**/*.py")]
    stamps = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in sorted(paths)]
    return [__version__, native.KERNEL_VERSION, VERSION, np.__version__, sys.version, stamps]


def _checksum(entry: Path, body: bytes) -> bytes:
    """With the name, so that one entry cannot pass for another."""
    digest = hashlib.sha256(entry.name.encode())
    digest.update(body)
    return digest.digest()


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _trim(folder: Path) -> None:
    """What a killed writer left has the suffix too, and goes in its turn."""
    found = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            found.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        if (total := total + size) > MOST_BYTES:
            path.unlink(missing_ok=True)
