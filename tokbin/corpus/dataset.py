"""A corpus, with the operations on its sources by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tokbin.corpus.inspect import CorpusInfo, SourceInfo, inspect_corpus, inspect_source
from tokbin.corpus.remove import Removal, clean_source
from tokbin.corpus.verify import VerifyReport, verify_source
from tokbin.errors import bad_argument
from tokbin.format.inventory import is_plain_name, is_source
from tokbin.storage import Location, PathLike, locate
from tokbin.write.result import WriteResult
from tokbin.write.stream.config import ErrorPolicy, WriterConfig


class Dataset:
    def __init__(self, root: PathLike) -> None:
        self._root = locate(root)
        self.root = self._root.public

    def write(
        self,
        name: str,
        docs: Iterable[object],
        tokenizer: object,
        *,
        config: WriterConfig | None = None,
        policy: ErrorPolicy | None = None,
        overwrite: bool = False,
        resume: bool = False,
        split_pattern: str | None = None,
        special_tokens: Mapping[str, int | None] | Sequence[str] | None = None,
    ) -> WriteResult:
        """`docs` yields str, UTF-8 bytes, `(id, text)` or `SkipDocument`. It is read once."""
        from tokbin.write.stream.writer import StreamWriter, check_documents

        check_documents(docs)
        with StreamWriter(
            self._source(name),
            tokenizer,
            config=config,
            policy=policy,
            overwrite=overwrite,
            resume=resume,
            split_pattern=split_pattern,
            special_tokens=special_tokens,
        ) as writer:
            writer.write(docs)
        return writer.result

    def info(self) -> CorpusInfo:
        return inspect_corpus(self._root)

    def status(self, name: str) -> SourceInfo:
        return inspect_source(self._source(name), details=False)

    def verify(self, name: str) -> VerifyReport:
        return verify_source(self._source(name))

    def clean(self, name: str, *, force: bool = False) -> Removal:
        source = self._source(name)
        return clean_source(source, force=force) if is_source(source) else Removal(source.public)

    def _source(self, name: str) -> Location:
        if not isinstance(name, str) or not is_plain_name(name):
            raise bad_argument("a source's name", name, "one folder's name, not hidden")
        return self._root / name
