"""The four parts of the default corpus. None repeats a document, since repeats flatter a cache."""

import gzip
import hashlib
import html
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from benchmarks.corpus import debian

WEB_PAGE_BYTES = 4000
HANDBOOK_BLOCK_EDGE = re.compile(r"</?(?:div|p|pre|li|dt|dd|td|th|h\d|title)\b[^>]*>")
HTML_TAG = re.compile(r"<[^>]*>")


def english() -> Iterator[str]:
    """The GNU dictionary of English, cut between entries into documents the size of a web page."""
    for _, file in debian.members("dict-gcide", r"gcide\.dict\.dz$"):
        dictionary = gzip.decompress(file.read()).decode("latin-1")
        yield from _gather(re.split(r"(?<=\n\n)(?=\S)", dictionary))


def prose() -> Iterator[str]:
    """The reStructuredText sources of Linux's and Python's manuals, a document a file."""
    for manual in ("linux-doc", "python3-doc"):
        yield from _distinct_texts(debian.members(debian.versioned(manual), r"/_sources/.*\.txt$"))


def languages() -> Iterator[str]:
    """The translations of the Debian Administrator's Handbook, a document a page."""
    # A translation falls back on English, so whatever the original holds counts as seen.
    seen = {paragraph for page in _handbook_pages("en-US") for paragraph in page}
    for page in _handbook_pages(r"(?!en-US)[^/]+"):
        translated = [paragraph for paragraph in dict.fromkeys(page) if paragraph not in seen]
        seen.update(translated)
        yield "\n\n".join(translated)


def code() -> Iterator[str]:
    """Linux's source tree, a document a file, without the documentation that `prose` has."""
    for _, file in debian.members(debian.versioned("linux-source"), r"/usr/src/linux-source.*\.tar\.xz$"):
        with lzma.open(file) as tree:
            yield from _distinct_texts(debian.tar_members(tree, r"^[^/]+/(?!Documentation/)"))


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "english": english,
    "prose": prose,
    "languages": languages,
    "code": code,
}


def _gather(entries: Iterable[str]) -> Iterator[str]:
    document = ""
    for entry in entries:
        document += entry
        if len(document) >= WEB_PAGE_BYTES:
            yield document
            document = ""
    yield document


def _distinct_texts(files: Iterable[tuple[str, IO[bytes]]]) -> Iterator[str]:
    seen: set[bytes] = set()
    for _, file in files:
        content = file.read()
        digest = hashlib.sha256(content).digest()
        if digest in seen or b"\0" in content:
            continue
        seen.add(digest)
        try:
            yield content.decode()
        except UnicodeDecodeError:
            continue  # an image, or text in a legacy encoding


def _handbook_pages(language_pattern: str) -> Iterator[list[str]]:
    for _, file in debian.members("debian-handbook", rf"/html/{language_pattern}/[^/]+\.html$"):
        blocks = HANDBOOK_BLOCK_EDGE.split(file.read().decode())
        paragraphs = (" ".join(html.unescape(HTML_TAG.sub("", block)).split()) for block in blocks)
        yield [paragraph for paragraph in paragraphs if paragraph]
