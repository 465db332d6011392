"""Runs a recognised pipeline on the kernel."""

from numpy.typing import DTypeLike

from tokbin import native
from tokbin.native.pipeline import Pipeline


class NativeEngine:
    """One tokenizer's tables, shared by any number of threads."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.tables = native.Tables(pipeline)

    def encoder(self, dtype: DTypeLike, bos_id: int | None, eos_id: int | None) -> native.Encoder:
        """An encoder for one thread. Keep it: its speed comes from what its caches have seen."""
        return native.Encoder(self.tables, dtype, bos_id, eos_id)
