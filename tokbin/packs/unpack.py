"""Unpacking: every file is verified on its way into its build's folder, and meta.json goes in last."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokbin.errors import (
    Code,
    ConfigError,
    FormatError,
    IntegrityError,
    Issue,
    MissingFileError,
    ResumeError,
    StorageError,
    TokbinError,
    bad_argument,
)
from tokbin.format import names
from tokbin.format.inventory import fault_in, is_plain_name
from tokbin.format.meta import Meta
from tokbin.jobs.heartbeat import heartbeat
from tokbin.legacy.pack import OldPack
from tokbin.legacy.source import note_replacement
from tokbin.packs.archives import is_pack, open_archive
from tokbin.packs.contents import CHUNK_BYTES, PIPE, Contents, Kind, kind_of
from tokbin.packs.reader import Reader, SourceReader, reader_of
from tokbin.progress import Observer, Reporter
from tokbin.storage import LocalPath, Location, PathLike, PendingFile, concurrently, locate
from tokbin.storage.base import width_for
from tokbin.threads import in_background

_ELSEWHERE = "choose another place with --into or --name"


def unpack_pack(
    path: PathLike,
    into: PathLike | None = None,
    *,
    name: str | None = None,
    overwrite: bool = False,
    strict: bool = False,
    observer: Observer | None = None,
) -> UnpackResult:
    """Verify a pack and then publish what it holds. A plain source or corpus is copied with the same checks.

    Nothing is visible until every file is whole. After an interruption, the same call keeps the files that
    are right and writes the rest. A pack that tokbin 0.1.0 made is migrated.

    Args:
        path: A pack, a source or a corpus, on disk or on S3. "-" reads a tar from stdin.
        into: The corpus that gets the sources. By default, what was packed appears beside the pack.
        name: Another name for the source or the corpus, which then goes to `into/name`.
        overwrite: Replace a source of the same name, or a mix.json, that differs. The replaced data stays on
            disk until `clean_source`.
        strict: Raise on a warning, before anything is written.
        observer: Called with each `Progress` and `Issue`.

    Returns:
        An `UnpackResult`.

    Raises:
        IntegrityError: The pack is damaged or cut short.
        ConfigError: Another source of that name, or another mix.json, is there.
        StorageError: The disk is too small.

    Example:
        >>> pack = tokbin.pack_source("corpus/prose", "out").path
        >>> print(tokbin.unpack_pack(pack, into="copy").path)
        copy/prose
    """
    reporter = Reporter(observer, strict)
    if name is not None and not is_plain_name(name):
        raise bad_argument("--name", name, "a folder's name, with no slash and no dot in front")
    location = None if path == PIPE else locate(path)
    beside = location.parent if location else LocalPath(".")
    folder = beside if into is None else locate(into)

    def receive(reader: Reader) -> UnpackResult:
        is_named_by_into = reader.contents.is_corpus and into is not None and name is None
        target = folder if is_named_by_into else folder / (name or reader.contents.name)
        if location and target.resolved() == location.resolved():
            raise bad_argument("--into", str(folder), f"given, and lead elsewhere than to {location} itself")
        return _receive(reader, target, overwrite, reporter)

    if location and not is_pack(location):
        return receive(SourceReader(location, reporter))
    with open_archive(location) as archive:
        reader = reader_of(archive, location)
        if isinstance(reader, OldPack):
            return _receive_old(reader, folder / (name or reader.contents.source), overwrite, reporter)
        return receive(reader)


@dataclass(frozen=True)
class UnpackResult:
    """What `unpack_pack` published.

    Attributes:
        path: The source, or the corpus.
        sources: The names that the sources have there.
        n_files: How many files the pack holds.
        n_bytes: Their size, uncompressed.
        n_kept: How many of them were there already, and right.
        changed: False if everything was.
        issues: Warnings and notes, such as on data that was replaced.

    Example:
        >>> [tokbin.unpack_pack("corpus/code", into="copy").changed for _ in range(2)]
        [True, False]
    """

    path: Path | str
    sources: list[str]
    n_files: int
    n_bytes: int
    n_kept: int
    changed: bool
    issues: list[Issue]


def _receive(reader: Reader, target: Location, overwrite: bool, reporter: Reporter) -> UnpackResult:
    reporter.check_strict()
    contents = reader.contents
    destination = _Destination(target, contents, overwrite)
    kept = destination.kept
    missing = contents.files.keys() - kept
    _check_room(target, sum(contents.files[path].size for path in missing if kind_of(path) is not Kind.ROOT))
    records: dict[str, bytes] = {}
    changed = False
    with ExitStack() as heartbeats:

        def write(paths: list[str]) -> None:
            concurrently(lambda path: destination.location_of(path).write(records.pop(path)), paths)

        def begin() -> None:
            """Not before all records are in, so that a refusal on their account leaves nothing behind."""
            nonlocal changed
            if not changed:
                changed = True
                for build in destination.builds:
                    heartbeats.enter_context(heartbeat(destination.location_of(build)))
                write([path for path in records if path.endswith(names.PLAN)])

        with in_background() as start:
            # A record that is kept is read all the same, for the hashes in it.
            for path, chunks in reader.files(reporter, {path for path in kept if kind_of(path) is Kind.DATA}):
                if (kind := kind_of(path)) is Kind.DATA:
                    begin()
                    start(_take(destination.location_of(path), contents.files[path].size, chunks))
                elif kind is Kind.ROOT:
                    destination.claim(path, b"".join(chunks))
                elif path not in kept:
                    records[path] = b"".join(chunks)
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


def _take(location: Location, size: int, chunks: Iterator[bytes]) -> Callable[[], None]:
    """Takes in a file to its verified end, and gives the rest of its writing, for another thread."""
    if size <= CHUNK_BYTES:  # even creating small files here would hold up the stream
        return partial(location.write, b"".join(chunks))
    with ExitStack() as on_failure:
        file = on_failure.enter_context(location.create(size))
        for data in chunks:
            file.write(data)
        on_failure.pop_all()
    return partial(_commit, file)


def _commit(file: PendingFile) -> None:
    with file:
        file.commit()


def _receive_old(old: OldPack, target: Location, overwrite: bool, reporter: Reporter) -> UnpackResult:
    _check_room(target, old.room_needed)
    try:
        changed = old.migrate(target, overwrite, reporter)
    except TokbinError as error:
        if error.code == Code.TARGET_EXISTS:  # its advice names another command's flag
            raise _in_the_way(target) from None
        raise
    counts = len(old.contents.files), old.n_bytes, 0
    return UnpackResult(target.public, [target.name], *counts, changed, reporter.issues)


class _Destination:
    """Where a pack's files go: what is there already, and what publishing will swap in."""

    def __init__(self, target: Location, contents: Contents, overwrite: bool) -> None:
        self._target, self._contents, self._overwrite = target, contents, overwrite
        self._swaps: dict[str, tuple[bytes, str | None]] = {}
        self.replaced: list[Location] = []
        in_builds = [path for path in contents.files if kind_of(path) is not Kind.ROOT]
        self.builds = sorted({"/".join(path.split("/")[:2]) for path in in_builds})
        self._listed = self._list_builds()  # spares a request for each file that is absent
        found = concurrently(self._holds, in_builds, width_for(target))
        self.kept = {path for path, is_held in zip(in_builds, found, strict=True) if is_held}

    def location_of(self, path: str) -> Location:
        return self._target / (path if self._contents.is_corpus else path.partition("/")[2])

    def claim(self, path: str, data: bytes) -> None:
        """Notes a meta.json or mix.json for publishing, unless another is in its way."""
        location = self.location_of(path)
        try:
            held, token = location.read_versioned()
        except MissingFileError:
            self._swaps[path] = data, None
            return
        if held == data:
            return
        if not self._overwrite:
            raise _in_the_way(location if path == names.MIX else location.parent)
        if path != names.MIX:
            _check_build_names(held, data, location)
            self.replaced.append(location.parent)
        self._swaps[path] = data, token

    def publish(self) -> bool:
        """Says whether there was anything to publish."""
        present = self._list_builds()
        for path in self._contents.files:
            if kind_of(path) is not Kind.ROOT and path not in present:
                raise _conflict(self.location_of(path), "it was removed")
        for source in self.replaced:
            note_replacement(source)
        for path in sorted(self._swaps, key=lambda path: path == names.MIX):  # mix.json names the sources
            data, token = self._swaps[path]
            if not self.location_of(path).swap(data, token) and self.location_of(path).read() != data:
                raise _conflict(self.location_of(path), "something else wrote it")
        for build in self.builds:
            with suppress(StorageError):  # a role may lack the right to delete
                self.location_of(build).discard_pending()
        return bool(self._swaps)

    def _holds(self, path: str) -> bool:
        return path in self._listed and not fault_in(self.location_of(path), self._contents.files[path])

    def _list_builds(self) -> set[str]:
        return {f"{build}/{entry.name}" for build in self.builds for entry in self.location_of(build).walk()}


def _in_the_way(location: Location) -> ConfigError:
    fix = f"{_ELSEWHERE}, or add --overwrite to replace it"
    return ConfigError(Code.TARGET_EXISTS, f"{location} exists", "it differs from the pack's", fix)


def _check_room(target: Location, n_bytes: int) -> None:
    if (free := target.free_bytes()) is not None and free < n_bytes:
        why = f"it needs {n_bytes:,} bytes, and {free:,} are free"
        fix = "free some space, or choose another disk with --into"
        raise StorageError(Code.DISK_FULL, f"no room to unpack into {target}", why, fix)


def _check_build_names(held: bytes, new: bytes, location: Location) -> None:
    """A build is written into its folder, which must not be that of other, published bytes."""
    with suppress(FormatError, IntegrityError):  # then nothing readable is there to protect
        old = {build.name: build for build in Meta.parse(held, location).builds}
        for build in Meta.parse(new, location).builds:
            other = old.get(build.name, build)
            if (other.plan_sha256, other.manifest_sha256) != (build.plan_sha256, build.manifest_sha256):
                what = f"{location.parent / build.name} exists"
                why = "the pack has other files under that name"
                raise ConfigError(Code.TARGET_EXISTS, what, why, _ELSEWHERE)


def _conflict(location: Location, why: str) -> ResumeError:
    what = f"{location} changed while the pack was being unpacked"
    return ResumeError(Code.PUBLISH_CONFLICT, what, why, "run the same command again")
