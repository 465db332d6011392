"""The two forms that a pack is stored in, a folder and a tar, behind one way to read them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import BinaryIO, TypeAlias

from tokbin.errors import Code, FormatError, bad_argument
from tokbin.packs.contents import FOLDER_SUFFIX, MANIFEST, MOST_RECORD_BYTES, TAR_SUFFIX, damaged_pack
from tokbin.packs.tar import TarReader
from tokbin.storage import Entry, Location

Read: TypeAlias = Callable[[int], bytes]


class FolderArchive:
    def __init__(self, folder: Location) -> None:
        self._folder, self.label = folder, str(folder)
        self.manifest = self.fetch(MANIFEST, MOST_RECORD_BYTES)()

    def fetch(self, name: str, most_bytes: int) -> Callable[[], bytes]:
        """A call that gives the member's bytes, on any thread."""

        def read() -> bytes:
            _check_size(f"{self.label}/{name}", self._entry(name).size, most_bytes)
            return (self._folder / name).read()

        return read

    def skip(self, name: str) -> None:
        pass

    def streams(self, names: list[str]) -> Iterator[tuple[str, Read]]:
        for name in names:
            entry = self._entry(name)
            with (self._folder / name).open(entry.size, entry.version) as file:
                yield name, file.read

    def finish(self) -> None:
        pass

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self._folder.walk()}

    def _entry(self, name: str) -> Entry:
        entry = self._entries.get(name)
        if entry is None or entry.real_path:
            raise damaged_pack(f"{self.label}/{name}", "it is a link" if entry else "it is not there")
        return entry


class TarArchive:
    """Members must be asked for in the order in which they are stored."""

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._tar, self.label = TarReader(file, label), label
        self._members = self._tar.members()
        name, size = next(self._members, ("", 0))
        if name != MANIFEST:
            fix = "if tar made it of a pack's folder, extract it and name that folder"
            raise _not_a_pack(label, f"its first file is not {MANIFEST}", fix)
        _check_size(f"{label}/{name}", size, MOST_RECORD_BYTES)
        self.manifest = self._tar.read(size)

    def fetch(self, name: str, most_bytes: int) -> Callable[[], bytes]:
        _check_size(f"{self.label}/{name}", self._advance_to(name), most_bytes)
        return partial(bytes, self._tar.read(most_bytes))

    def skip(self, name: str) -> None:
        self._advance_to(name)

    def streams(self, names: list[str]) -> Iterator[tuple[str, Read]]:
        """In the tar's own order."""
        awaited = dict.fromkeys(names, True)
        for name, _ in self._members:
            if not awaited.pop(name, False):
                raise self._stray(name)
            yield name, self._tar.read
        for name in awaited:
            raise damaged_pack(f"{self.label}/{name}", "it is not there")

    def finish(self) -> None:
        for name, _ in self._members:
            raise self._stray(name)

    def _advance_to(self, name: str) -> int:
        found, size = next(self._members, ("the pack's end", 0))
        if found != name:
            raise damaged_pack(f"{self.label}/{name}", f"in its place is {found}")
        return size

    def _stray(self, name: str) -> Exception:
        return damaged_pack(self.label, f"it holds {name}, which its manifest does not call for")


Archive: TypeAlias = FolderArchive | TarArchive


def is_pack(location: Location) -> bool:
    """By its looks, so that a damaged pack is one too."""
    if location.stat() or location.name.endswith((FOLDER_SUFFIX, TAR_SUFFIX)):
        return True
    manifest = location / MANIFEST
    return manifest.stat() is not None and b"tokbin-pack" in manifest.read_range(0, 100)[0]


@contextmanager
def open_archive(location: Location | None) -> Iterator[Archive]:
    """None stands for stdin."""
    if location is None:
        if sys.stdin.isatty():
            raise bad_argument("the pack", "-", "a path, unless a tar is piped in")
        yield TarArchive(sys.stdin.buffer, "stdin")
    elif entry := location.stat():
        with location.open(entry.size, entry.version) as file:
            if not location.name.endswith(".tar") and file.read(512)[257:262] != b"ustar":
                raise _not_a_pack(location, "it is neither a folder nor a tar", "check the path")
            file.seek(0)
            yield TarArchive(file, str(location))
    elif (location / MANIFEST).stat():
        yield FolderArchive(location)
    elif next(location.walk(), None):
        raise damaged_pack(location / MANIFEST, "it is not there: the packing or the copy did not finish")
    else:
        raise _not_a_pack(location, "nothing is there", "check the path")


def _check_size(where: str, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise damaged_pack(where, f"it has {size:,} bytes, more than its content can need")


def _not_a_pack(where: object, why: str, fix: str) -> FormatError:
    return FormatError(Code.NOT_A_PACK, f"{where} is not a pack", why, fix)
