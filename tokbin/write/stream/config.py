"""The settings of a write from Python."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tokbin.errors import bad_argument
from tokbin.format.settings import Settings


@dataclass(frozen=True, kw_only=True)
class WriterConfig:
    split: str = "train"
    shard_bytes: int = 512 << 20
    append_eos: bool = True
    prepend_bos: bool = False
    dtype: str | None = None  # "uint32" for ids wider than they need be
    eos_token: str | None = None
    bos_token: str | None = None
    valid: float | None = None
    parse_special: bool = False
    fewest_tokens: bool = False
    engine: str = "auto"
    batch_docs: int = 1024  # has no effect: batches go by size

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
    on_data_error: Literal["skip", "raise"] = "skip"
    max_skip_ratio: float = 0.01
    min_docs_for_ratio: int = 1000

    def __post_init__(self) -> None:
        if self.on_data_error not in ("skip", "raise"):
            raise bad_argument("on_data_error", self.on_data_error, '"skip" or "raise"')
        if not 0 <= self.max_skip_ratio <= 1:
            raise bad_argument("max_skip_ratio", self.max_skip_ratio, "a fraction from 0 to 1")
