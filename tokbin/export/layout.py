"""What the trainers' layouts have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, CompatibilityError, Issue
from tokbin.export.folder import Folder
from tokbin.export.split import Part, Split
from tokbin.format.meta import Meta
from tokbin.progress import Reporter
from tokbin.read.source import Tokens
from tokbin.storage import Location


class Layout(ABC):
    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]  # of the files that its trainer reads

    def __init__(self, source: Location, meta: Meta, reporter: Reporter) -> None:
        self.source, self.meta, self.reporter = source, meta, reporter
        self.vocabulary = meta.vocabulary

    @property
    def dtype(self) -> str:
        return self.vocabulary.dtype

    def check(self, splits: list[Split]) -> None:
        """Raises for what the layout cannot hold, and remarks on what its trainer would trip over."""
        if self.vocabulary.size - 1 > np.iinfo(self.dtype).max:
            why = f"its ids reach {self.vocabulary.size - 1:,}, and {self.name} stores them as {self.dtype}"
            raise cannot_export(
                self.source, why, "choose another --format, or build with a smaller vocabulary"
            )
        if self.vocabulary.eos_id is None and self.vocabulary.bos_id is None:
            self.warn("the source has neither EOS nor BOS, so a model will not see where documents end")

    @abstractmethod
    def write(self, split: Split, folder: Folder) -> None: ...

    def warn(self, message: str) -> None:
        self.reporter.note(Issue(Code.EXPORT_REMARK, "warning", message))

    def short_name(self, split: Split) -> str:
        """llm.c and nanoGPT say val."""
        return "val" if split.name == "valid" and "val" not in self.meta.splits else split.name

    def encoded(self, split: Split, chunks: Iterable[Tokens]) -> Iterator[memoryview]:
        for chunk in chunks:
            yield as_bytes(chunk, self.dtype)
            split.advance(len(chunk))

    def write_ids(
        self,
        split: Split,
        folder: Folder,
        name: str,
        count: int,
        chunks: Iterable[Tokens],
        stored: Location | None,
    ) -> None:
        """A file of ids with no header: a link to the stored one where its bytes are right."""
        width = np.dtype(self.dtype).itemsize
        if stored and width == self.vocabulary.width and folder.link(name, stored, count * width):
            split.advance(count)
        else:
            folder.write(name, self.encoded(split, chunks), count * width)


class IndexedLayout(Layout):
    """A folder a split, with numbered files of whole documents. The first suffix is that of the ids."""

    def write(self, split: Split, folder: Folder) -> None:
        for number, part in enumerate(split.parts()):
            stem = f"{split.name}/{number:06d}"
            self.write_ids(
                split, folder, stem + self.suffixes[0], int(part.ends[-1]), part.chunks, part.stored
            )
            self.write_index(part, folder, stem)

    @abstractmethod
    def write_index(self, part: Part, folder: Folder, stem: str) -> None: ...


def as_bytes(values: NDArray[Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(values, np.dtype(dtype).newbyteorder("<")).view(np.uint8).data


def cannot_export(source: Location, why: str, fix: str) -> CompatibilityError:
    return CompatibilityError(Code.CANNOT_EXPORT, f"cannot export {source}", why, fix)
