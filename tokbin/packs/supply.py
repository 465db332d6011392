"""The files of a pack, or of plain sources, as they arrive: piece by piece, and checked."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice

from tokbin.errors import Code, FormatError, IntegrityError, Issue, MissingFileError, bad_argument, damaged
from tokbin.format import names, records
from tokbin.format.inventory import is_plain_name, published_files, sources_at
from tokbin.format.meta import Meta, find_meta, read_meta
from tokbin.format.plan import StoredFile
from tokbin.packs import codec
from tokbin.packs.archives import Archive
from tokbin.packs.chain import depth_in_chain
from tokbin.packs.contents import MANIFEST, PIECE_BYTES, Contents, Piece, damaged_pack
from tokbin.progress import Reporter
from tokbin.storage import Location
from tokbin.storage.base import width_for
from tokbin.threads import ahead


class Supply(ABC):
    contents: Contents
    label: str
    width: int

    @abstractmethod
    def _jobs(self, skipped: Container[str]) -> Iterator[Callable[[], bytes]]:
        """For each piece of the other files, a call that gives its bytes."""

    @abstractmethod
    def _damaged(self, path: str, why: str) -> IntegrityError: ...

    def files(
        self, reporter: Reporter, skipped: Container[str] = ()
    ) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each file's pieces. They end with an error unless they add up to its SHA-256."""
        futures = ahead(self._jobs(skipped), self.width)
        total = self.contents.n_bytes
        done = sum(file.size for path, file in self.contents.files.items() if path in skipped)

        def checked(path: str, pieces: Iterable[Future[bytes]]) -> Iterator[bytes]:
            nonlocal done
            digest = hashlib.sha256()
            for future in pieces:
                digest.update(data := future.result())
                yield data
                reporter.advance(done := done + len(data), total)
            if digest.hexdigest() != self.contents.files[path].sha256:
                raise self._damaged(path, "its SHA-256 is not the one recorded")

        for path, file in self.contents.files.items():
            if path not in skipped:
                if (first := next(futures, None)) is None:
                    return  # the stream broke within the last file, which has raised that
                pieces = chain([first], islice(futures, max(0, file.size - 1) // self.contents.piece_bytes))
                yield path, checked(path, pieces)
                for _ in pieces:  # left by a caller that goes on after damage
                    pass
        next(futures, None)  # a fault after the last piece comes out here


class PackSupply(Supply):
    def __init__(self, archive: Archive, location: Location | None) -> None:
        self._archive, self.label, self.width = archive, archive.label, width_for(location)
        try:
            self.contents = records.parse(Contents, archive.manifest, MANIFEST)
        except IntegrityError as error:
            raise self._damaged(MANIFEST, error.why) from None

    def _jobs(self, skipped: Container[str]) -> Iterator[Callable[[], bytes]]:
        for piece in self.contents.pieces():
            if piece.file in skipped:
                self._archive.skip(piece.member)
            else:
                yield partial(self._decode, piece, self._archive.fetch(piece.member, piece.most_stored_bytes))
        self._archive.finish()

    def _decode(self, piece: Piece, fetch: Callable[[], bytes]) -> bytes:
        return codec.decompress(fetch(), self.contents.method, piece.size, f"{self.label}/{piece.member}")

    def _damaged(self, path: str, why: str) -> IntegrityError:
        return damaged_pack(f"{self.label}/{path}", why)


class PlainSupply(Supply):
    """A source or a corpus as it lies, but for builds that are replaced or unfinished."""

    def __init__(
        self,
        path: Location,
        reporter: Reporter,
        method: str = codec.DEFAULT_METHOD,
        level: int = codec.DEFAULT_LEVEL,
    ) -> None:
        if not is_plain_name(path.name):
            raise bad_argument("the folder's name", path.name, "one that does not start with a dot")
        sources = sources_at(path)
        is_corpus = sources != [path]
        self._places = {source.name: source for source in sources}
        self._roots: dict[str, bytes] = {}  # read once, since they alone can be replaced meanwhile
        files: dict[str, StoredFile] = {}
        for source in sources:
            if is_corpus and not find_meta(source)[0]:
                reporter.note(Issue(Code.PACK_REMARK, "warning", f"{source} is unfinished, and is left out"))
                continue
            read_meta(source)  # says why, if it cannot be used
            self._roots[f"{source.name}/{names.META}"] = data = (source / names.META).read()
            meta = Meta.parse(data, source / names.META)
            files |= {f"{source.name}/{name}": file for name, file in published_files(source, meta).items()}
        if not files:
            why = "their builds are still running, or were stopped"
            raise FormatError(Code.UNFINISHED_SOURCE, f"no source in {path} is finished", why, "finish one")
        if is_corpus and (path / names.MIX).stat():
            self._roots[names.MIX] = (path / names.MIX).read()
        files |= {name: StoredFile.of(data) for name, data in self._roots.items()}
        files = {name: files[name] for name in sorted(files, key=lambda name: (depth_in_chain(name), name))}
        self.contents = Contents(path.name, is_corpus, method, level, PIECE_BYTES, files)
        self.label, self.width = str(path if is_corpus else path.parent), width_for(path)

    def _jobs(self, skipped: Container[str]) -> Iterator[Callable[[], bytes]]:
        return (partial(self._read, piece) for piece in self.contents.pieces() if piece.file not in skipped)

    def _read(self, piece: Piece) -> bytes:
        if piece.file in self._roots:
            return self._roots[piece.file][piece.start : piece.start + piece.size]
        try:
            data, size = self._place(piece.file).read_range(piece.start, piece.start + piece.size)
        except MissingFileError:
            raise self._damaged(piece.file, "it is not there") from None
        if size != (recorded := self.contents.files[piece.file].size):
            raise self._damaged(piece.file, f"it has {size:,} bytes, not {recorded:,}")
        return data

    def _place(self, path: str) -> Location:
        source, _, name = path.partition("/")
        return self._places[source] / name

    def _damaged(self, path: str, why: str) -> IntegrityError:
        return damaged(self._place(path), why)
