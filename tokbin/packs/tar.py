"""A tar as a stream of plain files.

tarfile makes and parses the headers. Its reader is not used: it takes a damaged header for the archive's end,
keeps every member in memory, and passes over padding unseen.
"""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

from tokbin.errors import bad_argument
from tokbin.packs.contents import damaged_pack, stays_inside

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)


def header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    try:
        return info.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        raise bad_argument(
            "a name in a tar", name, "shorter: rename the folder, or leave out --tar"
        ) from None


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


class TarReader:
    def __init__(self, file: BinaryIO, label: str) -> None:
        self._file, self._label, self._where = file, label, label
        self._unread = 0

    def members(self) -> Iterator[tuple[str, int]]:
        """Each file's name below the top folder, and its size. `read` gives its bytes."""
        while any(block := self._exactly(BLOCK)):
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
            if any(self._exactly(-info.size % BLOCK)):
                raise damaged_pack(self._where, "the padding after it is not zeros")
        self._where, block = self._label, self._exactly(BLOCK)
        while block:
            if any(block):
                raise damaged_pack(self._label, "there are bytes after its end")
            block = self._file.read(BLOCK)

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
