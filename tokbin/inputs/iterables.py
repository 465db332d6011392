"""Files as Python documents, for a program that filters or rewrites them on their way to `Dataset.write`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tokbin.format.manifest import EMPTY
from tokbin.format.settings import Settings
from tokbin.inputs.batch import FilePart
from tokbin.storage import PathLike, locate

T = TypeVar("T")


class SkipDocument(NamedTuple):
    """Stands for a record that could not be read, so that it is counted and logged."""

    id: str | None
    reason: str


@dataclass(frozen=True)
class _Files(Generic[T]):
    """Can be iterated again, as a resumed write needs."""

    parts: dict[str, FilePart]
    read: Callable[[str, FilePart], Iterator[T]]

    def __iter__(self) -> Iterator[T]:
        for name, part in self.parts.items():
            yield from self.read(name, part)


def jsonl(
    root: PathLike, field: str = "text", *, pattern: str = "*.jsonl"
) -> _Files[tuple[str, str] | SkipDocument]:
    """Gives ("relative/path:line", text) for each record, with lines counted from 0."""
    from tokbin.inputs.reader import read_part

    settings = Settings(field=field, pattern=pattern, format="jsonl")

    def read(name: str, part: FilePart) -> Iterator[tuple[str, str] | SkipDocument]:
        for batch in read_part(part, settings):
            found: dict[int, tuple[str, str] | SkipDocument] = {}
            for index, place in enumerate(batch.places.tolist()):
                found[place] = f"{name}:{place}", batch.texts.at(index).decode()
            for place, reason, detail in batch.dropped:
                found[place] = (
                    (f"{name}:{place}", "") if reason == EMPTY else SkipDocument(f"{name}:{place}", detail)
                )
            yield from (found[place] for place in sorted(found))

    return _Files(_parts(root, settings), read)


def txt_dir(root: PathLike, *, pattern: str = "*.txt") -> _Files[tuple[str, bytes]]:
    """Gives ("relative/path", its bytes as they are) for each file."""
    return _Files(
        _parts(root, Settings(pattern=pattern, format="text")),
        lambda name, part: iter([(name, part.location.read())]),
    )


def _parts(root: PathLike, settings: Settings) -> dict[str, FilePart]:
    from tokbin.inputs.discovery import discover

    found = discover([root], settings, None)
    folder = locate(found.roots[0])
    return {
        file.name: FilePart(folder / file.name, file.size, file.version, 0, file.size) for file in found.files
    }
