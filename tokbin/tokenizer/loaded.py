"""A tokenizer made ready for a build: loaded once by the driver, and shipped to every worker."""

from __future__ import annotations

import gc
import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.errors import Code, Issue, bad_argument
from tokbin.format import names
from tokbin.format.meta import Vocabulary
from tokbin.format.plan import EngineVersion
from tokbin.format.settings import Settings
from tokbin.install_hints import kernel_fix
from tokbin.native.strings import Strings
from tokbin.tokenizer import agreement, coverage, reference, special
from tokbin.tokenizer.files import FEWEST_KEY, is_of_tokenizers_1
from tokbin.tokenizer.fingerprint import fingerprint
from tokbin.tokenizer.loading import TokenizerFiles, unusable
from tokbin.tokenizer.pipeline import Declined, Pipeline, recognise
from tokbin.tokenizer.probe import probe_texts
from tokbin.tokenizer.pruned import is_pruned
from tokbin.tokenizer.reference import Reference
from tokbin.tokenizer.strays import Strays

ENGINES = ("auto", "native", "tokenizers")

_engine_lock = threading.Lock()


class Encoder(Protocol):
    def encode(self, data: native.Bytes, offsets: native.Offsets) -> tuple[native.Ids, NDArray[np.int64]]:
        """The ids, BOS and EOS included, and each document's end in them. The next call may reuse both."""


@dataclass
class LoadedTokenizer:
    vocabulary: Vocabulary
    stored_files: dict[str, bytes]  # as stored with a build
    parse_special: bool
    pipeline: Pipeline | None  # None runs on `tokenizers`
    strays: Strays
    issues: list[Issue]
    _library: Reference | None = field(default=None, repr=False)
    _kernel: native.Tables | None = field(default=None, repr=False)
    _spare_encoders: list[Encoder] = field(default_factory=list, repr=False)

    @property
    def engine_version(self) -> EngineVersion:
        """Of the engine as installed in this process."""
        if self.pipeline is None:
            return EngineVersion("tokenizers", reference.VERSION)
        return EngineVersion("native", native.KERNEL_VERSION)

    @property
    def is_comparable(self) -> bool:
        """Whether the kernel runs, and `tokenizers` can say what it should give."""
        return self.pipeline is not None and not self.pipeline.model.takes_fewest

    def encoder(self) -> Encoder:
        """One for each thread. The tables behind them are shared."""
        with suppress(IndexError):
            return self._spare_encoders.pop()
        engine = self.library() if self.pipeline is None else self.kernel(self.pipeline)
        return engine.encoder(self.vocabulary.dtype, self.vocabulary.bos_id, self.vocabulary.eos_id)

    def count_special_ids(
        self, texts: Strings, ids: native.Ids, ends: NDArray[np.int64]
    ) -> dict[str, NDArray[np.int64]]:
        return self.strays.count(texts, ids, ends)

    def difference(self, text: str, ids: list[int]) -> str | None:
        """Says how an encoder's ids for a text depart from those of `tokenizers`, if they do."""
        return agreement.difference(self.library(), self.vocabulary, text, ids)

    def probe(self, texts: list[str]) -> str | None:
        """The first difference on these texts."""
        encoder = self.encoder()
        ids = agreement.ids_of_each(encoder, Strings.of([text.encode() for text in texts]))
        self._spare_encoders.append(encoder)  # setting up its caches takes as long as encoding 10 MB
        return next(filter(None, map(self.difference, texts, ids)), None)

    def library(self) -> Reference:
        with _engine_lock:
            if self._library is None:
                data = self.stored_files[names.TOKENIZER]
                self._library = Reference(data, self.vocabulary.name, parse_special=self.parse_special)
            return self._library

    def kernel(self, pipeline: Pipeline) -> native.Tables:
        with _engine_lock:
            if self._kernel is None:
                self._kernel = native.Tables(pipeline)
            return self._kernel

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_library": None, "_kernel": None, "_spare_encoders": []}


def check_options(tokenizer: object, settings: Settings) -> None:
    """A loaded Tokenizer must not give other ids in a build than it does by itself."""
    if getattr(tokenizer, "parse_special", False) is True and not settings.parse_special:
        raise bad_argument(
            "parse_special", False, "True in the build too, since the Tokenizer was loaded with it"
        )


@contextmanager
def _without_collection() -> Iterator[None]:
    """A parsed tokenizer.json is up to a million objects, which the collector would walk again and again."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def prepare(files: TokenizerFiles, settings: Settings, engine: str = "auto") -> LoadedTokenizer:
    if engine not in ENGINES:
        raise bad_argument("--engine", engine, ", ".join(ENGINES))
    if files.takes_fewest and not settings.fewest_tokens:
        fix = "pass --fewest-tokens (in Python, fewest_tokens=True), or use a copy that was saved without it"
        raise unusable(files.name, "it is meant for the fewest-tokens encoder", fix)
    if files.spec["model"].get("dropout"):
        why = "it has BPE dropout, so its ids are random"
        raise unusable(files.name, why, 'set "dropout" to null in its tokenizer.json')
    if is_of_tokenizers_1(files.spec) and not reference.IS_1X:
        why = f"tokenizers 1.x saved it, in a format that tokenizers {reference.VERSION} cannot read"
        raise unusable(
            files.name, why, "give the tokenizer.json that it was made from, or install tokenizers 1.x"
        )
    library = Reference(files.data, files.name, parse_special=settings.parse_special)
    pipeline, engine_issue = _choose_engine(files, settings, engine)
    with ThreadPoolExecutor(1) as meanwhile:  # the kernel makes its tables without the GIL
        kernel = meanwhile.submit(lambda: native.Tables(pipeline) if pipeline else None)
        if not (ids := library.vocabulary(files.spec)):
            raise unusable(files.name, "its vocabulary is empty")
        chosen = {}
        if settings.bos:
            chosen["bos"] = special.choose("bos", settings.bos_token, files, ids)
        if settings.eos:
            chosen["eos"] = special.choose("eos", settings.eos_token, files, ids)
        vocabulary = _vocabulary(files, settings, ids, chosen)
        strays = Strays.of(files, ids, vocabulary, parse_special=settings.parse_special)

    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    config |= {FEWEST_KEY: True} if settings.fewest_tokens else {}
    config |= {f"{role}_token": choice.token for role, choice in chosen.items()}
    stored = {names.TOKENIZER: files.data, names.TOKENIZER_CONFIG: json.dumps(config, indent=1).encode()}

    issues = [engine_issue, *(issue for choice in chosen.values() for issue in choice.issues)]
    issues += ([] if settings.bos else special.bos_left_out(files)) + coverage.dropped_text(files)
    recipe = LoadedTokenizer(
        vocabulary, stored, settings.parse_special, pipeline, strays, issues, library, kernel.result()
    )
    if recipe.is_comparable and (difference := recipe.probe(probe_texts(files.spec))):
        document = f"the probe text for {files.name}"
        if agreement.IS_BINDING:
            raise agreement.error(document, difference)
        recipe.issues.append(agreement.warning(document, difference))
    return recipe


def _vocabulary(
    files: TokenizerFiles, settings: Settings, ids: dict[str, int], chosen: dict[str, special.Special]
) -> Vocabulary:
    size = max(ids.values()) + 1
    if settings.dtype and size > 1 << 8 * np.dtype(settings.dtype).itemsize:
        raise bad_argument("dtype", settings.dtype, f"wide enough for the id {size - 1:,}")
    by_merges = "pruned" if is_pruned(files.spec) else "standard"
    return Vocabulary(
        name=files.name,
        fingerprint=fingerprint(files.spec, ids),
        size=size,
        dtype="uint16" if size <= 1 << 16 and settings.dtype != "uint32" else "uint32",
        eos_id=chosen["eos"].id if settings.eos else None,
        bos_id=chosen["bos"].id if settings.bos else None,
        encoder="fewest-tokens" if settings.fewest_tokens else by_merges,
    )


def _choose_engine(files: TokenizerFiles, settings: Settings, engine: str) -> tuple[Pipeline | None, Issue]:
    fallback = f"engine: tokenizers {reference.VERSION}"
    needs_kernel = "--fewest-tokens" if settings.fewest_tokens else "--engine" if engine == "native" else None
    if engine == "tokenizers" and needs_kernel:
        raise bad_argument("--engine", engine, "auto or native with --fewest-tokens")
    if engine == "tokenizers":
        return None, Issue(Code.ENGINE_CHOSEN, "info", f"{fallback}, as asked")
    try:
        pipeline = recognise(
            files.spec, parse_special=settings.parse_special, fewest_tokens=settings.fewest_tokens
        )
    except Declined as reason:
        if needs_kernel:
            raise unusable(
                files.name, f"the kernel cannot run it: {reason}", f"leave out {needs_kernel}"
            ) from None
        message = f"{fallback}, not the kernel, since {reason}. It is up to 100 times slower"
        return None, Issue(Code.ENGINE_CHOSEN, "info", message)
    if native.AVAILABLE:
        return pipeline, Issue(Code.ENGINE_CHOSEN, "info", f"engine: native ({native.instruction_set()})")
    why, fix = "tokbin was installed without its kernel", kernel_fix()
    if needs_kernel:
        raise unusable(files.name, why, fix)
    return None, Issue(Code.NO_KERNEL, "warning", f"{fallback}, up to 100 times slower, since {why}: {fix}")
