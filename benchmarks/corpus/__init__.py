"""The benchmark corpus: one JSONL file a part, and an index that records their sizes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import WORK, BenchmarkError

DEFAULT_FOLDER = WORK / "corpus"
INDEX_NAME = "index.json"


@dataclass(frozen=True)
class Part:
    """A JSONL file whose records each hold one non-empty document under "text"."""

    path: Path
    n_docs: int
    n_text_bytes: int

    @property
    def name(self) -> str:
        return self.path.stem

    def texts(self) -> Iterator[str]:
        with self.path.open("rb") as lines:
            for line in lines:
                yield json.loads(line)["text"]


def write_part(path: Path, documents: Iterable[str]) -> Part:
    """Empty documents are left out, since the tools differ on whether to write them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    n_docs = n_text_bytes = 0
    try:
        with unfinished.open("w", encoding="utf-8") as file:
            for text in documents:
                if text and not text.isspace():
                    n_docs += 1
                    n_text_bytes += len(text.encode())
                    file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
        if not n_docs:
            raise BenchmarkError(f"found no documents for {path.name}")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return Part(path, n_docs, n_text_bytes)


def write_index(folder: Path, parts: Iterable[Part]) -> None:
    sizes = {part.path.name: {"n_docs": part.n_docs, "n_text_bytes": part.n_text_bytes} for part in parts}
    (folder / INDEX_NAME).write_text(json.dumps(sizes, indent=2) + "\n")


def load(folder: Path) -> list[Part]:
    """The corpus's parts, sorted by path, which is the order that tokbin writes them in."""
    index = folder / INDEX_NAME
    if not index.exists():
        raise BenchmarkError(f"no corpus in {folder}: run `python -m benchmarks.corpus` first")
    sizes = json.loads(index.read_text())
    return [Part(folder.resolve() / name, **sizes[name]) for name in sorted(sizes)]
