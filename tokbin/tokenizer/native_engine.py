"""Runs a recognised pipeline on the kernel."""

from numpy.typing import DTypeLike

from tokbin import native
from tokbin.tokenizer.pipeline import Pipeline


class NativeEngine:
    """One tokenizer's tables, shared by any number of threads."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._vocabulary = native.Vocabulary(pipeline.byte_ids, pipeline.merges, pipeline.joinable)

    def encoder(self, dtype: DTypeLike, bos_id: int | None, eos_id: int | None) -> native.Encoder:
        """An encoder for one thread. Keep it: its speed comes from what its caches have seen."""
        return native.Encoder(self._vocabulary, dtype, bos_id, eos_id)
