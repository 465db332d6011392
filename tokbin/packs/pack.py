"""Writing a pack."""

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
from tokbin.packs import codec, tar as tar_format
from tokbin.packs.contents import FOLDER_SUFFIX, MANIFEST, PIPE, SUFFIXES, TAR_SUFFIX, Contents
from tokbin.packs.supply import PlainSupply
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, locate
from tokbin.storage.base import width_for
from tokbin.storage.local import PENDING_SUFFIX, explained
from tokbin.threads import ahead, behind

Members = Iterator[tuple[str, bytes]]


@dataclass(frozen=True)
class PackResult:
    path: Path | str
    sources: list[str]
    method: str
    level: int
    n_files: int
    n_bytes: int
    stored_bytes: int
    issues: list[Issue]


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
    """Compresses a source or a corpus into out_dir (by default beside it; "-" is a tar on stdout)."""
    reporter, location = Reporter(observer, strict), locate(path)
    if out_dir == PIPE and sys.stdout.isatty():
        raise bad_argument("--out", PIPE, "a folder, unless stdout goes to a pipe or a file")
    supply = PlainSupply(location, reporter, *codec.choose(method, level))
    contents = supply.contents
    if names.MIX in contents.files:
        _remark_on_mix(location, contents, reporter)
    reporter.check_strict()

    members = _compressed(supply, reporter)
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
            if not tar:  # a folder is replaced piece by piece, and a damaged source must not cost a good pack
                for _, pieces in supply.files(reporter):
                    sum(map(len, pieces))
        stored_bytes, where = (_store_tar if tar else _store_folder)(target, contents, members), target.public
    counts = len(contents.files), contents.n_bytes, stored_bytes
    return PackResult(where, contents.sources, contents.method, contents.level, *counts, reporter.issues)


def _remark_on_mix(corpus: Location, contents: Contents, reporter: Reporter) -> None:
    try:
        absent = [name for name in shares_of(read_mix(corpus)) if name not in contents.sources]
        remarks = [f"{names.MIX} names {name}, which is not in the pack" for name in absent]
    except ConfigError as error:
        remarks = [f"{error.what}: {error.why}"]
    reporter.note(*(Issue(Code.PACK_REMARK, "warning", remark) for remark in remarks))


def _compressed(supply: PlainSupply, reporter: Reporter) -> Members:
    contents = supply.contents
    jobs = (
        partial(codec.compress, data, contents.method, contents.level)
        for _, pieces in supply.files(reporter)
        for data in pieces
    )
    for future, piece in zip(ahead(jobs, width_for(None)), contents.pieces(), strict=True):
        yield piece.member, future.result()


def _write_tar(write: Callable[[bytes], object], contents: Contents, members: Members) -> int:
    def add(name: str, data: bytes) -> int:
        header = tar_format.header(f"{contents.name}{FOLDER_SUFFIX}/{name}", len(data))
        parts = header, data, tar_format.padding(len(data))
        for part in parts:
            write(part)
        return sum(map(len, parts))

    size = add(MANIFEST, contents.to_bytes()) + sum(add(*member) for member in members)
    write(tar_format.END)
    return size + len(tar_format.END)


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
    with behind() as start:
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
