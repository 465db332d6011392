"""`tokbin.Tokenizer`: the ids of a build, for text in hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, islice, pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, Unpack, overload

import numpy as np

from tokbin.errors import Code, ConfigError, Issue, bad_argument
from tokbin.native import Ids
from tokbin.storage import PathLike
from tokbin.tokenizer import decoding
from tokbin.tokenizer.api import compiled_file, for_transformers, saved_folder
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.api.encoder_pool import EncoderPool, Ends
from tokbin.tokenizer.api.offsets import Offsets
from tokbin.tokenizer.api.post_processing import Options, Part, PostProcessing
from tokbin.tokenizer.api.text_runs import as_list
from tokbin.tokenizer.encoding import Encoding
from tokbin.tokenizer.loading import SpecialTokens, TokenizerFiles, fetch


class Tokenizer:
    """Made by `Tokenizer.load`. Threads may share one, and it survives a pickle or a fork."""

    def __init__(self, core: Core) -> None:
        if not isinstance(core, Core):
            raise bad_argument("the argument of Tokenizer", type(core), "given to Tokenizer.load instead")
        self._core, self._encoders, self._offsets = core, EncoderPool(core), Offsets(core)

    @classmethod
    def load(
        cls,
        source: object,
        *,
        revision: str | None = None,
        pattern: str | None = None,
        special_tokens: SpecialTokens | None = None,
        engine: str = "auto",
        parse_special: bool = False,
        fewest_tokens: bool | None = None,
    ) -> Tokenizer:
        """From whatever `tokbin build --tokenizer` takes. The last three arguments are build's flags too."""
        is_plain = not (revision or pattern or special_tokens)
        compiled, issues = saved_folder.find(source) if is_plain else (None, [])
        if (
            compiled
            and engine in ("auto", "native")
            and compiled.has_tables_for(parse_special, fewest_tokens)
        ):
            return cls(compiled_file.opened(compiled, str(source)))
        from tokbin.tokenizer.api.loading import core_of  # which imports `tokenizers`

        if compiled:
            files = compiled.files
        else:
            files = fetch(source, revision=revision, pattern=pattern, special_tokens=special_tokens)
        files = files if fewest_tokens is None else files.taking_fewest(bool(fewest_tokens))
        core = core_of(files, engine, parse_special=bool(parse_special))
        core.issues += issues
        return cls(core)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path | str:
        """Writes tokenizer.json, tokenizer_config.json and tokenizer.tokbin, which `load` opens quickly."""
        return saved_folder.write(self._core, folder, overwrite)

    def to_transformers(self, **options: Any) -> Any:
        """A PreTrainedTokenizerFast with this pad token. The options go to its constructor."""
        return for_transformers.convert(self._core, options)

    @property
    def files(self) -> TokenizerFiles:
        return self._core.files

    @property
    def engine(self) -> str:
        return "native" if self._core.pipeline else "tokenizers"

    @property
    def parse_special(self) -> bool:
        return self._core.parse_special

    @property
    def issues(self) -> list[Issue]:
        """What was chosen or mended in loading, and why."""
        return list(self._core.issues)

    @property
    def fingerprint(self) -> str:
        """As a source's meta.json records it."""
        return self._core.vocabulary.fingerprint

    @property
    def vocab(self) -> Mapping[str, int]:
        return MappingProxyType(self._core.ids)

    @property
    def vocab_size(self) -> int:
        """The largest id and one: the rows that an embedding needs."""
        return self._core.vocabulary.size

    @property
    def eos_id(self) -> int | None:
        return self._core.vocabulary.eos_id

    @property
    def bos_id(self) -> int | None:
        return self._core.vocabulary.bos_id

    @property
    def pad_id(self) -> int | None:
        return self._core.pad_id

    def encode(self, text: str, pair: str | None = None, **options: Unpack[Options]) -> Encoding:
        """With no options, the ids that a build stores between a document's BOS and EOS."""
        if pair is None and not options:
            return Encoding(self._encoders.one(text, np.ndarray.copy), self._core)
        processing, texts = PostProcessing(self._core, options), [text] if pair is None else [text, pair]
        arrays = [self._encoders.one(each, np.ndarray.copy) for each in texts]
        return processing.apply([self._parts(texts, arrays, options)])[0]

    __call__ = encode

    def encode_batch(
        self,
        texts: Iterable[str | tuple[str, str]],
        *,
        threads: int | None = None,
        **options: Unpack[Options],
    ) -> list[Encoding]:
        """Each item is a text or a pair. `padding=True` pads to the longest."""
        items = as_list(texts)
        has_pairs = not {tuple, list}.isdisjoint(map(type, items))
        if not (has_pairs or options):
            return [Encoding(array, self._core) for array in self._arrays(items, threads)]
        processing = PostProcessing(self._core, options)
        groups = [item if type(item) in (tuple, list) and len(item) == 2 else [item] for item in items]
        flat = list(chain.from_iterable(groups))
        parts = iter(self._parts(flat, self._arrays(flat, threads), options))
        return processing.apply([list(islice(parts, len(group))) for group in groups])

    def encode_flat(
        self, texts: Any, *, bos: bool = False, eos: bool = False, threads: int | None = None
    ) -> tuple[Ids, Ends]:
        """For a list or an Arrow array. Text i has `ids[offsets[i]:offsets[i + 1]]`, in a shard's dtype."""
        before, after = self._framing("BOS", self.bos_id, bos), self._framing("EOS", self.eos_id, eos)

        def keep(ids: Ids, ends: Ends) -> tuple[Ids, Ends]:
            sizes = np.diff(ends, prepend=0)
            if not (bos or eos):
                return ids.copy(), sizes
            places = np.stack([ends - sizes] * len(before) + [ends] * len(after), 1).ravel()
            return np.insert(ids, places, np.tile(before + after, len(ends))), sizes + len(before + after)

        runs = self._encoders.many(texts, threads, keep)
        ids = np.concatenate([np.empty(0, self._core.vocabulary.dtype), *(ids for ids, _ in runs)])
        return ids, np.cumsum(np.concatenate([[0], *(sizes for _, sizes in runs)]), dtype=np.int64)

    @overload
    def count_tokens(self, text: str) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def count_tokens(self, text: Iterable[str], *, threads: int | None = None) -> list[int]: ...
    def count_tokens(self, text: Any, *, threads: int | None = None) -> int | list[int]:
        """Of a text, or of each text in a list or an Arrow array."""
        if isinstance(text, str):
            return self._encoders.one(text, len)
        runs = self._encoders.many(text, threads, lambda _, ends: np.diff(ends, prepend=0).tolist())
        return list(chain.from_iterable(runs))

    def decode(self, ids: Iterable[int] | Encoding | int, *, skip_special_tokens: bool = False) -> str:
        """Bytes that are not UTF-8 give U+FFFD. An id that has no token is an error."""
        return decoding.decode(self._core, ids, skip_special_tokens)

    def decode_stream(self, *, skip_special_tokens: bool = False) -> decoding.DecodeStream:
        """For ids that come one by one: `step(id)` gives whole characters, and `finish()` the rest."""
        return decoding.DecodeStream(self._core, skip_special_tokens)

    def _arrays(self, texts: list[str], threads: int | None) -> list[Ids]:
        runs = self._encoders.many(texts, threads, lambda ids, ends: (ids.copy(), ends.tolist()))
        return [ids[start:stop] for ids, ends in runs for start, stop in pairwise([0, *ends])]

    def _parts(self, texts: list[str], arrays: list[Ids], options: Options) -> list[Part]:
        if not options.get("offsets"):
            return list(map(Part, arrays))
        return [Part(ids, self._offsets.of(text, ids)) for text, ids in zip(texts, arrays, strict=True)]

    def _framing(self, role: str, number: int | None, is_wanted: bool) -> list[int]:
        if not is_wanted:
            return []
        if number is None:
            what = f"{self._core.vocabulary.name} has no {role}"
            why = "none is named, or has a well-known name"
            raise ConfigError(Code.NO_SPECIAL_TOKEN, what, why, f"leave out {role.lower()}=True")
        return [number]

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Core]]:
        return type(self), (self._core,)

    def __repr__(self) -> str:
        return f"<Tokenizer {self._core.vocabulary.name}: {self.vocab_size:,} ids, engine {self.engine}>"
