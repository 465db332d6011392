"""Unpacking: every file is verified on its way into its build's folder, and meta.json goes in last."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokbin.errors import Code, Issue, TokbinError, bad_argument
from tokbin.format import names
from tokbin.format.inventory import is_plain_name
from tokbin.jobs.heartbeat import heartbeat, scratch_in
from tokbin.packs.archives import is_pack, open_archive
from tokbin.packs.chain import Chain, depth_in_chain
from tokbin.packs.contents import MANIFEST, PIECE_BYTES, PIPE, version_of
from tokbin.packs.destination import Destination, check_room, in_the_way
from tokbin.packs.old_pack import OldPack
from tokbin.packs.supply import PackSupply, PlainSupply, Supply
from tokbin.progress import Observer, Reporter
from tokbin.storage import LocalPath, Location, PathLike, PendingFile, concurrently, locate
from tokbin.threads import behind


@dataclass(frozen=True)
class UnpackResult:
    path: Path | str  # the source, or the corpus
    sources: list[str]
    n_files: int
    n_bytes: int
    n_kept: int  # files that were there already, and right
    changed: bool
    issues: list[Issue]


def unpack_pack(
    path: PathLike,
    into: PathLike | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    strict: bool = False,
    observer: Observer | None = None,
) -> UnpackResult:
    """Verifies and then publishes a pack ("-" is a tar on stdin), or a copy of a plain source or corpus.

    `into` is the corpus that gets the sources. By default what was packed appears beside the pack.
    """
    reporter = Reporter(observer, strict)
    if name is not None and not is_plain_name(name):
        raise bad_argument("--name", name, "a folder's name, with no slash and no dot in front")
    location = None if path == PIPE else locate(path)
    beside = location.parent if location else LocalPath(".")
    folder = beside if into is None else locate(into)

    def receive(supply: Supply) -> UnpackResult:
        is_named_by_into = supply.contents.is_corpus and into is not None and name is None
        target = folder if is_named_by_into else folder / (name or supply.contents.name)
        if location and target.resolved() == location.resolved():
            raise bad_argument("--into", str(folder), f"given, and lead elsewhere than to {location} itself")
        return _receive(supply, target, overwrite, reporter)

    if location and not is_pack(location):
        return receive(PlainSupply(location, reporter))
    with open_archive(location) as archive:
        if version_of(archive.manifest, f"{archive.label}/{MANIFEST}") == 1:
            old = OldPack(archive)
            return _migrate(old, folder / (name or old.contents.source), overwrite, reporter)
        return receive(PackSupply(archive, location))


def _receive(supply: Supply, target: Location, overwrite: bool, reporter: Reporter) -> UnpackResult:
    reporter.check_strict()
    contents, chain = supply.contents, Chain(supply.contents, supply.label)
    destination = Destination(target, contents, overwrite)
    kept = destination.kept
    check_room(
        target,
        sum(contents.files[path].size for path in contents.files.keys() - kept if depth_in_chain(path)),
    )
    records: dict[str, bytes] = {}
    changed = False
    with ExitStack() as heartbeats:

        def write(paths: list[str]) -> None:
            concurrently(lambda path: destination.place(path).write(records.pop(path)), paths)

        def begin() -> None:
            """Not before all records are in, so that a refusal on their account leaves nothing behind."""
            nonlocal changed
            if not changed:
                changed = True
                for build in destination.builds:
                    heartbeats.enter_context(heartbeat(destination.place(build)))
                write([path for path in records if path.endswith(names.PLAN)])

        with behind() as start:
            for path, pieces in supply.files(reporter, {path for path in kept if depth_in_chain(path) == 2}):
                chain.admit(path)
                if (depth := depth_in_chain(path)) == 2:
                    begin()
                    start(_take(destination.place(path), contents.files[path].size, pieces))
                    continue
                chain.follow(path, record := b"".join(pieces))
                if depth == 0:
                    destination.claim(path, record)
                elif path not in kept:
                    records[path] = record
        if records:
            begin()
            write(list(records))  # the manifests, after the files that they name
        changed = destination.publish() or changed
    for source in destination.replaced:
        reporter.note(
            Issue(Code.PACK_REMARK, "info", f"the replaced data stays until: tokbin clean {source}")
        )
    sources = contents.sources if contents.is_corpus else [target.name]
    counts = len(contents.files), contents.n_bytes, len(kept)
    return UnpackResult(target.public, sources, *counts, changed, reporter.issues)


def _take(place: Location, size: int, pieces: Iterator[bytes]) -> Callable[[], None]:
    """Takes in a file to its verified end, and gives the rest of its writing, for another thread."""
    if size <= PIECE_BYTES:  # even creating small files here would hold up the stream
        return partial(place.write, b"".join(pieces))
    with ExitStack() as on_failure:
        file = on_failure.enter_context(place.create(size))
        for data in pieces:
            file.write(data)
        on_failure.pop_all()
    return partial(_commit, file)


def _commit(file: PendingFile) -> None:
    with file:
        file.commit()


def _migrate(old: OldPack, target: Location, overwrite: bool, reporter: Reporter) -> UnpackResult:
    from tokbin.legacy.migrate import migrate_source

    before = (target / names.META).stat()
    check_room(target, 2 * old.n_bytes)
    try:
        # Named after the pack, so that the next run takes over what a killed one left.
        with scratch_in(target / old.sha256[:16]) as scratch:
            for path, pieces in old.files(reporter):
                with (scratch / path).create() as file:
                    for data in pieces:
                        file.write(data)
                    file.commit()
            migrate_source(scratch, target, overwrite=overwrite)
    except TokbinError as error:
        if not target.folders():
            target.prune()
        if error.code == Code.TARGET_EXISTS:  # its advice names another command's flag
            raise in_the_way(target) from None
        raise
    changed = (target / names.META).stat() != before
    reporter.note(Issue(Code.PACK_REMARK, "info", "tokbin 0.1.0 made this pack, so its source was migrated"))
    return UnpackResult(
        target.public, [target.name], len(old.contents.files), old.n_bytes, 0, changed, reporter.issues
    )
