"""datatrove's tokenized files, which nanotron reads."""

from __future__ import annotations

from tokbin.export.folder import Folder
from tokbin.export.layout import IndexedLayout, as_bytes
from tokbin.export.split import Part


class Datatrove(IndexedLayout):
    name = "datatrove"
    suffixes = (".ds", ".ds.index", ".ds.metadata")

    def write_index(self, part: Part, folder: Folder, stem: str) -> None:
        count = int(part.ends[-1])
        lines = f"{self.vocabulary.name}|{self.vocabulary.width}\n{count}\n{_in_si_form(count)}T"
        folder.write(f"{stem}.ds.index", [as_bytes(part.ends, "uint64")])
        folder.write(f"{stem}.ds.metadata", [lines.encode(errors="replace")])


def _in_si_form(count: int) -> str:
    """Three digits and a prefix, such as "12.3 M"."""
    thousands, digits = divmod(len(str(count)) - 1, 3)
    return f"{count / 1000**thousands:.{2 - digits}f} {' kMGTPE'[thousands].strip()}"
