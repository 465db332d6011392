"""The settings of a write from Python. Unlike the writer, they can be imported on a base install."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tokbin.errors import bad_argument
from tokbin.format.settings import Settings


@dataclass(frozen=True, kw_only=True)
class WriterConfig:
    """The settings of `Dataset.write` and `StreamWriter`.

    Attributes:
        split: The split to write.
        shard_bytes: A shard closes at the first document end at or past this size.
        append_eos: Put EOS after each document.
        prepend_bos: Put BOS before each document.
        dtype: `"uint32"` stores ids wider than they need be.
        eos_token: The EOS token, if it is not to be detected.
        bos_token: The same for BOS.
        valid: The share of documents to hold out as the valid split.
        parse_special: Turn special tokens' text in documents into their ids.
        fewest_tokens: Spell each piece in as few tokens as can be.
        engine: `"auto"`, `"native"` or `"tokenizers"`.
        batch_docs: Has no effect, since batches go by size.

    Example:
        >>> config = tokbin.WriterConfig(split="valid", append_eos=False)
        >>> tokbin.Dataset("corpus").write("notes", ["one", "two"], "tokenizer.json", config=config).split
        'valid'
    """

    split: str = "train"
    shard_bytes: int = 512 << 20
    append_eos: bool = True
    prepend_bos: bool = False
    dtype: str | None = None
    eos_token: str | None = None
    bos_token: str | None = None
    valid: float | None = None
    parse_special: bool = False
    fewest_tokens: bool = False
    engine: str = "auto"
    batch_docs: int = 1024

    def __post_init__(self) -> None:
        self.to_settings()

    def to_settings(self) -> Settings:
        return Settings.given(
            {
                "split": self.split,
                "shard_size": self.shard_bytes,
                "eos": self.append_eos,
                "bos": self.prepend_bos,
                "dtype": self.dtype,
                "eos_token": self.eos_token if self.append_eos else None,
                "bos_token": self.bos_token if self.prepend_bos else None,
                "valid": self.valid,
                "parse_special": self.parse_special,
                "fewest_tokens": self.fewest_tokens,
            }
        )


@dataclass(frozen=True, kw_only=True)
class ErrorPolicy:
    """What `Dataset.write` and `StreamWriter` do about faulty documents.

    Attributes:
        on_data_error: `"skip"` and log each one, or `"raise"` at the first.
        max_skip_ratio: The share that may be skipped. With more, nothing is published.
        min_docs_for_ratio: That share is judged only from this many documents on.

    Example:
        >>> policy = tokbin.ErrorPolicy(on_data_error="raise")
        >>> tokbin.Dataset("corpus").write("notes", [b"\\xff"], "tokenizer.json", policy=policy)
        Traceback (most recent call last):
        tokbin.errors.DataError: TB-206: document 0 is unusable...
    """

    on_data_error: Literal["skip", "raise"] = "skip"
    max_skip_ratio: float = 0.01
    min_docs_for_ratio: int = 1000

    def __post_init__(self) -> None:
        if self.on_data_error not in ("skip", "raise"):
            raise bad_argument("on_data_error", self.on_data_error, '"skip" or "raise"')
        if not 0 <= self.max_skip_ratio <= 1:
            raise bad_argument("max_skip_ratio", self.max_skip_ratio, "a fraction from 0 to 1")
