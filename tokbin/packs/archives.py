"""The two forms that a pack is stored in, a folder and a tar, behind one way to read them."""

from __future__ import annotations

import io
import sys
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import BinaryIO, TypeAlias

from tokbin.errors import Code, FormatError, IntegrityError, bad_argument
from tokbin.format.inventory import stays_inside
from tokbin.packs.contents import FOLDER_SUFFIX, MANIFEST, MOST_RECORD_BYTES, TAR_SUFFIX, damaged_pack
from tokbin.storage import Entry, Location

Read: TypeAlias = Callable[[int], bytes]


TAR_BLOCK = tarfile.BLOCKSIZE
TAR_END = bytes(2 * TAR_BLOCK)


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


class Archive(ABC):
    """A pack's members, by their names below its top folder."""

    label: str  # for messages
    manifest: bytes

    @abstractmethod
    def fetch(self, name: str, most_bytes: int) -> Callable[[], bytes]:
        """A call that gives the member's bytes, on any thread."""

    @abstractmethod
    def streams(self, names: list[str]) -> Iterator[tuple[str, Read]]:
        """All the members, in any order, for when they may be too large for memory."""

    def skip(self, name: str) -> None:  # noqa: B027 - a folder has nothing to pass over
        """Passes over a member that is not wanted."""

    def finish(self) -> None:  # noqa: B027
        """Raises if anything follows the last member."""

    def damaged(self, name: str, why: str) -> IntegrityError:
        return damaged_pack(f"{self.label}/{name}", why)

    def _check_size(self, name: str, size: int, most_bytes: int) -> None:
        if size > most_bytes:
            raise self.damaged(name, f"it has {size:,} bytes, more than its content can need")


class FolderArchive(Archive):
    def __init__(self, folder: Location) -> None:
        self._folder, self.label = folder, str(folder)
        self.manifest = self.fetch(MANIFEST, MOST_RECORD_BYTES)()

    def fetch(self, name: str, most_bytes: int) -> Callable[[], bytes]:
        def read() -> bytes:
            self._check_size(name, self._entry(name).size, most_bytes)
            return (self._folder / name).read()

        return read

    def streams(self, names: list[str]) -> Iterator[tuple[str, Read]]:
        for name in names:
            entry = self._entry(name)
            with (self._folder / name).open(entry.size, entry.version) as file:
                yield name, file.read

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self._folder.walk()}

    def _entry(self, name: str) -> Entry:
        entry = self._entries.get(name)
        if entry is None or entry.real_path:
            raise self.damaged(name, "it is a link" if entry else "it is not there")
        return entry


class TarArchive(Archive):
    """Members must be asked for in the order in which they are stored."""

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._tar, self.label = _TarReader(file, label), label
        self._members = self._tar.members()
        name, size = next(self._members, ("", 0))
        if name != MANIFEST:
            fix = "if tar made it of a pack's folder, extract it and name that folder"
            raise _not_a_pack(label, f"its first file is not {MANIFEST}", fix)
        self._check_size(name, size, MOST_RECORD_BYTES)
        self.manifest = self._tar.read(size)

    def fetch(self, name: str, most_bytes: int) -> Callable[[], bytes]:
        self._check_size(name, self._advance_to(name), most_bytes)
        return partial(bytes, self._tar.read(most_bytes))

    def skip(self, name: str) -> None:
        self._advance_to(name)

    def streams(self, names: list[str]) -> Iterator[tuple[str, Read]]:
        """In the tar's own order."""
        awaited = dict.fromkeys(names, True)
        for name, _ in self._members:
            if not awaited.pop(name, False):
                raise self._unexpected(name)
            yield name, self._tar.read
        for name in awaited:
            raise self.damaged(name, "it is not there")

    def finish(self) -> None:
        for name, _ in self._members:
            raise self._unexpected(name)

    def _advance_to(self, name: str) -> int:
        found, size = next(self._members, ("the pack's end", 0))
        if found != name:
            raise self.damaged(name, f"in its place is {found}")
        return size

    def _unexpected(self, name: str) -> Exception:
        return damaged_pack(self.label, f"it holds {name}, which its manifest does not call for")


class _TarReader:
    """A tar as a stream of plain files.

    tarfile parses the headers, but its reader is not used: that takes a damaged header for the archive's end,
    keeps a record of every member, and passes over padding unseen.
    """

    def __init__(self, file: BinaryIO, label: str) -> None:
        self._file, self._label, self._where = file, label, label
        self._unread = 0

    def members(self) -> Iterator[tuple[str, int]]:
        """Each file's name below the top folder, and its size. `read` gives its bytes."""
        while any(block := self._exactly(TAR_BLOCK)):
            info = self._parse(block)
            name = info.name.removeprefix("./").partition("/")[2]
            self._where, self._unread = f"{self._label}/{name}", info.size
            if info.isreg():
                if info.name.startswith(("/", "../")) or not stays_inside(name):
                    raise damaged_pack(self._label, f"its member {info.name} leaves the target")
                yield name, info.size
            elif info.type not in (tarfile.DIRTYPE, tarfile.XHDTYPE):
                raise damaged_pack(self._label, f"its member {info.name} is a link or a special file")
            self._skip_rest()
            if any(self._exactly(-info.size % TAR_BLOCK)):
                raise damaged_pack(self._where, "the padding after it is not zeros")
        self._where, block = self._label, self._exactly(TAR_BLOCK)
        while block:
            if any(block):
                raise damaged_pack(self._label, "there are bytes after its end")
            block = self._file.read(TAR_BLOCK)

    def read(self, most: int) -> bytes:
        data = self._exactly(min(most, self._unread))
        self._unread -= len(data)
        return data

    def _skip_rest(self) -> None:
        if self._unread and self._file.seekable():
            self._file.seek(self._unread, io.SEEK_CUR)
            return
        while self.read(1 << 20):
            pass

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise damaged_pack(self._where, "the pack ends early: its copy or its pipe was cut short")
        return data

    def _parse(self, block: bytes) -> tarfile.TarInfo:
        try:
            info = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            if block[148:156] == b"%06o\0 " % info.chksum and 0 <= info.size < 1 << 60:
                return info
        except tarfile.HeaderError:
            pass
        raise damaged_pack(self._label, f"the tar header that follows {self._where} is not valid")


def tar_header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    try:
        return info.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        raise bad_argument(
            "a name in a tar", name, "shorter: rename the folder, or leave out --tar"
        ) from None


def tar_padding(size: int) -> bytes:
    return bytes(-size % TAR_BLOCK)


def _not_a_pack(where: object, why: str, fix: str) -> FormatError:
    return FormatError(Code.NOT_A_PACK, f"{where} is not a pack", why, fix)
