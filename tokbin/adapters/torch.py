"""PyTorch datasets. Token ids come as int64 tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np

from tokbin.errors import Code, CompatibilityError, OutOfRangeError, bad_argument, needs_extra
from tokbin.read.arguments import whole
from tokbin.read.batch import Batch
from tokbin.read.loader import Loader
from tokbin.read.mixture import Mixture
from tokbin.read.source import Source
from tokbin.storage import PathLike

with needs_extra("torch", "tokbin.adapters.torch"):
    import torch
    from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


class WindowDataset(Dataset[torch.Tensor]):
    """Item i is the block_size tokens that start at i * stride. By default windows do not overlap."""

    def __init__(self, source: Source | PathLike, block_size: int, *, stride: int | None = None) -> None:
        self.source = source if isinstance(source, Source) else Source(source)
        self.block_size = whole("block_size", block_size, 1)
        self.stride = self.block_size if stride is None else whole("stride", stride, 1)
        self.source.check_holds(self.block_size)

    def __len__(self) -> int:
        return (len(self.source) - self.block_size) // self.stride + 1

    def __getitem__(self, i: SupportsIndex) -> torch.Tensor:
        return _tensor(self.source.window(_index(i, len(self)) * self.stride, self.block_size))


class MixtureDataset(Dataset[torch.Tensor]):
    """Item i is a window drawn with replacement, and depends on the seed and i alone."""

    def __init__(self, mixture: Mixture, block_size: int, *, length: int, seed: int = 0) -> None:
        self.mixture, self.block_size = mixture, whole("block_size", block_size, 1)
        self.length, self.seed = whole("length", length, 0), whole("seed", seed, 0)
        for source in mixture.sources:
            source.check_holds(self.block_size)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, i: SupportsIndex) -> torch.Tensor:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_index(i, len(self)),)))
        return _tensor(self.mixture.batch(1, self.block_size, rng)[0])


class LoaderDataset(IterableDataset[dict[str, Any]]):
    """A Loader's batches, from its present step on, for `DataLoader(dataset, batch_size=None)`.

    Workers take turns by step, so any number of them keeps the order. An item is a dict of `step`, `inputs`,
    `targets` and `sources`; with `boundaries`, also of `positions`, `cu_seqlens` and `max_seqlen`.
    A second pass starts over if the loader does not shuffle, and otherwise never repeats.
    """

    def __init__(self, loader: Loader, *, boundaries: bool = False) -> None:
        self._loader, self._boundaries = loader, boundaries
        loader.is_lent = True
        self._saved: dict[str, Any] | None = None  # for the next iteration to resume from
        self._own_copy: Loader | None = None  # of the loader: the one that this process iterates
        # Shared with the workers: the loader's `n_loads` when an iteration last began.
        self._begun_at = torch.full((1,), -1).share_memory_()  # type: ignore[no-untyped-call]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        own_copy = copy.copy(self._loader)
        if self._saved is not None:
            own_copy.load_state_dict(self._saved["loader"])
            if worker and self._saved["settings"] != own_copy.settings_hash:
                # Each worker has saved its own next step, so they would switch at different ones.
                what = "cannot resume DataLoader workers with other weights, schedule or batch size"
                return _refuse(what, "a StatefulDataLoader's state is each worker's own")
        elif worker and worker.id:
            own_copy.step += worker.id
        elif own_copy.shuffle and self._begun_at.item() == own_copy.n_loads:
            if worker or self._own_copy is None:
                what = "iterating this dataset again would repeat its batches"
                return _refuse(what, "its workers cannot know how many were consumed")
            own_copy = self._own_copy
        if not (worker and worker.id):
            self._begun_at.fill_(self._loader.n_loads)
        self._own_copy, self._saved = own_copy, None
        return self._items(own_copy, worker.num_workers if worker else 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_own_copy": None}

    def state_dict(self) -> dict[str, Any]:
        """torchdata's StatefulDataLoader calls this in each worker."""
        loader = self._own_copy or self._loader
        return self._saved or {"loader": loader.state_dict(loader.step), "settings": loader.settings_hash}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = state

    def _items(self, own_copy: Loader, stride: int) -> Iterator[dict[str, Any]]:
        for batch in own_copy:
            own_copy.step = batch.step + stride
            yield _item(batch, self._boundaries)


def batches(loader: Loader, *, boundaries: bool = False, **options: Any) -> Iterator[dict[str, Any]]:
    """Iterates a DataLoader with these options, and keeps `loader.state_dict()` at what was consumed."""
    for name, needed in {"batch_size": None, "in_order": True}.items():
        if options.pop(name, needed) != needed:
            raise bad_argument(name, "given", "left out: the Loader makes the batches and their order")
    n_loads = None
    while n_loads != loader.n_loads:  # again if a state was loaded meanwhile, as after a loss spike
        n_loads = loader.n_loads
        for item in DataLoader(LoaderDataset(loader, boundaries=boundaries), batch_size=None, **options):
            loader.step, loader.is_lent = item["step"] + 1, False
            yield item
            if loader.n_loads != n_loads:
                break
    loader.is_lent = False


def _refuse(what: str, why: str) -> Iterator[dict[str, Any]]:
    """Raises at the first item: an error from `__iter__` itself would kill a persistent worker."""
    yield from ()
    fix = "save and load the Loader's own state_dict, and make a new dataset or use batches()"
    raise CompatibilityError(Code.OTHER_DATA, what, why, fix)


def _item(batch: Batch, boundaries: bool) -> dict[str, Any]:
    item = {"step": batch.step, "inputs": _tensor(batch.inputs), "targets": _tensor(batch.targets)}
    if boundaries:
        item["positions"], item["cu_seqlens"] = map(torch.from_numpy, (batch.positions, batch.cu_seqlens))
        item["max_seqlen"] = batch.max_seqlen
    return item | {"sources": batch.sources}


def _tensor(tokens: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(tokens.astype(np.int64, order="C"))


def _index(i: SupportsIndex, length: int) -> int:
    if not -length <= (number := whole("an index", i)) < length:
        raise OutOfRangeError(
            Code.OUT_OF_RANGE, f"there is no item {number}", f"there are {length}", "stay within that"
        )
    return number % length
