"""Writing a pack: as a folder, as a tar, or as a tar on stdout."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokbin.errors import Code, ConfigError, Issue, StorageError, bad_argument
from tokbin.format import names
from tokbin.format.mix import read_mix, shares_of
from tokbin.packs.archives import TAR_END, tar_header, tar_padding
from tokbin.packs.contents import (
    FOLDER_SUFFIX,
    MANIFEST,
    PIPE,
    SUFFIXES,
    TAR_SUFFIX,
    Contents,
    choose_compression,
    compress,
)
from tokbin.packs.reader import SourceReader
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, locate
from tokbin.storage.base import width_for
from tokbin.storage.local import PENDING_SUFFIX, explained
from tokbin.threads import in_background, submit_ahead

Members = Iterator[tuple[str, bytes]]


def pack_source(
    path: PathLike,
    out_dir: PathLike | None = None,
    *,
    method: str | None = None,
    level: int | None = None,
    tar: bool = False,
    overwrite: bool = False,
    strict: bool = False,
    observer: Observer | None = None,
) -> PackResult:
    """Compress a source or a corpus into a pack, for the way to another machine.

    Each file is hashed as it is read. Replaced and unfinished builds stay behind, and an unfinished source in
    a corpus is left out with a warning.

    Args:
        path: The folder or `s3://` address of a source or a corpus.
        out_dir: The folder that gets `NAME.tbpack`. By default the pack goes beside `path`, and "-" writes a
            tar to stdout.
        method: "zstd" (the default) or "lzma".
        level: From 1 to 22 for zstd, and from 0 to 9 for lzma. The default is 3.
        tar: Write one file, `NAME.tbpack.tar`, and not a folder.
        overwrite: Replace an earlier pack of that name.
        strict: Raise on a warning, before anything is written.
        observer: Called with each `Progress` and `Issue`.

    Returns:
        A `PackResult`.

    Raises:
        ConfigError: An earlier pack is there.
        IntegrityError: A file of the source is damaged.

    Example:
        >>> print(tokbin.pack_source("corpus/prose", "out", tar=True).path)
        out/prose.tbpack.tar
    """
    reporter, location = Reporter(observer, strict), locate(path)
    if out_dir == PIPE and sys.stdout.isatty():
        raise bad_argument("--out", PIPE, "a folder, unless stdout goes to a pipe or a file")
    reader = SourceReader(location, reporter, *choose_compression(method, level))
    contents = reader.contents
    if names.MIX in contents.files:
        _check_mix(location, contents, reporter)
    reporter.check_strict()

    members = _compressed(reader, reporter)
    where: Path | str = PIPE
    if out_dir == PIPE:
        stored_bytes = _send(contents, members)
    else:
        folder = location.parent if out_dir is None else locate(out_dir)
        target = folder / (contents.name + (TAR_SUFFIX if tar else FOLDER_SUFFIX))
        if (target if tar else target / MANIFEST).stat():
            if not overwrite:
                fix = "add --overwrite, or choose another folder with --out"
                raise ConfigError(Code.TARGET_EXISTS, f"{target} exists", "an earlier pack is there", fix)
            if not tar:  # a folder is replaced chunk by chunk, and a damaged source must not cost a good pack
                for _, chunks in reader.files(reporter):
                    sum(map(len, chunks))
        stored_bytes, where = (_store_tar if tar else _store_folder)(target, contents, members), target.public
    counts = len(contents.files), contents.n_bytes, stored_bytes
    return PackResult(where, contents.sources, contents.method, contents.level, *counts, reporter.issues)


@dataclass(frozen=True)
class PackResult:
    """What `pack_source` wrote.

    Attributes:
        path: The pack, or "-" for stdout.
        sources: The names of the sources in it.
        method: How it is compressed.
        level: The level of that compression.
        n_files: How many files it holds.
        n_bytes: Their size before compression.
        stored_bytes: The pack's own size.
        issues: Warnings, such as of a source that was left out.

    Example:
        >>> packed = tokbin.pack_source("corpus", "out")
        >>> packed.sources, packed.stored_bytes < packed.n_bytes
        (['code', 'prose'], True)
    """

    path: Path | str
    sources: list[str]
    method: str
    level: int
    n_files: int
    n_bytes: int
    stored_bytes: int
    issues: list[Issue]


def _check_mix(corpus: Location, contents: Contents, reporter: Reporter) -> None:
    try:
        absent = [name for name in shares_of(read_mix(corpus)) if name not in contents.sources]
        messages = [f"{names.MIX} names {name}, which is not in the pack" for name in absent]
    except ConfigError as error:
        messages = [f"{error.what}: {error.why}"]
    reporter.note(*(Issue(Code.PACK_REMARK, "warning", message) for message in messages))


def _compressed(reader: SourceReader, reporter: Reporter) -> Members:
    contents = reader.contents
    jobs = (
        partial(compress, data, contents.method, contents.level)
        for _, chunks in reader.files(reporter)
        for data in chunks
    )
    for future, chunk in zip(submit_ahead(jobs, width_for(None)), contents.chunks(), strict=True):
        yield chunk.member, future.result()


def _write_tar(write: Callable[[bytes], object], contents: Contents, members: Members) -> int:
    def add(name: str, data: bytes) -> int:
        header = tar_header(f"{contents.name}{FOLDER_SUFFIX}/{name}", len(data))
        parts = header, data, tar_padding(len(data))
        for part in parts:
            write(part)
        return sum(map(len, parts))

    size = add(MANIFEST, contents.to_bytes()) + sum(add(*member) for member in members)
    write(TAR_END)
    return size + len(TAR_END)


def _send(contents: Contents, members: Members) -> int:
    with explained("stdout"):
        try:
            size = _write_tar(sys.stdout.buffer.write, contents, members)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            what, why = "the pack was not sent whole", "the reader of stdout closed the pipe"
            fix = "mend what that side reports, then run the same command"
            raise StorageError(Code.STORAGE_FAILED, what, why, fix) from None
    return size


def _store_tar(target: Location, contents: Contents, members: Members) -> int:
    killed_runs = target.parent.walk(f".{target.name}.", depth=1)
    target.parent.delete([entry.name for entry in killed_runs if entry.name.endswith(PENDING_SUFFIX)])
    with target.create(contents.n_bytes) as file:
        size = _write_tar(file.write, contents, members)
        file.commit()
    return size


def _store_folder(target: Location, contents: Contents, members: Members) -> int:
    if (target / MANIFEST).stat():
        target.delete([MANIFEST])
    stale = {entry.name for entry in target.walk() if entry.name.endswith(tuple(SUFFIXES.values()))}
    size = len(manifest := contents.to_bytes())
    with in_background() as start:
        for name, data in members:
            start(partial((target / name).write, data))
            stale.discard(name)
            size += len(data)
    (target / MANIFEST).write(manifest)
    with suppress(StorageError):  # a role may lack the right to delete
        target.delete(stale)
        target.discard_pending()
        target.prune()
    return size
