"""Preparing a loader's steps a run at a time, ahead of the trainer."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

LONGEST_STRIDE = 256


class _Run(Generic[T]):
    def __init__(self, steps: range, load: Callable[[range], list[T]], on_thread: bool) -> None:
        self.steps, self._load = steps, load
        self._items: dict[int, T] | None = None
        self._pid = os.getpid()
        self._thread = (
            threading.Thread(target=self._try, name="tokbin-prefetch", daemon=True) if on_thread else None
        )
        if self._thread:
            self._thread.start()

    def take(self, step: int) -> T:
        """Each item is given out once, since its caller may write to it."""
        if self._thread and self._pid == os.getpid():  # a fork has no such thread
            self._thread.join()
        elif self._items is None:
            self._try()
        self._thread = None
        self._items = self._items or {}
        # If the run failed, each step is loaded by itself, so that an error comes at the step that it is in.
        return self._items.pop(step) if step in self._items else self._load(range(step, step + 1))[0]

    def _try(self) -> None:
        with suppress(Exception):
            self._items = dict(zip(self.steps, self._load(self.steps), strict=True))


class Feed(Generic[T]):
    """Runs start short and double, so that the first batch comes quickly and a jump wastes little.

    It follows any constant stride, as each worker of a DataLoader has, and holds two runs at most.
    """

    def __init__(self, on_thread: bool) -> None:
        self._on_thread = on_thread
        self._current: _Run[T] | None = None
        self._next: _Run[T] | None = None
        self._last_step: int | None = None

    def take(self, step: int, load: Callable[[range], list[T]], clip: Callable[[range], range]) -> T:
        """`clip` shortens a run to what may be loaded at once, and to nothing past the last step."""
        stride, self._last_step = 0 if self._last_step is None else step - self._last_step, step
        if self._current and step in self._current.steps:
            return self._current.take(step)
        if self._next and step in self._next.steps:
            self._current = self._next
        elif 0 < stride <= LONGEST_STRIDE and (steps := clip(range(step, step + 2 * stride, stride))):
            self._current = _Run(steps, load, on_thread=False)
        else:
            self._current = self._next = None
            return load(range(step, step + 1))[0]

        steps, self._next = self._current.steps, None
        item = self._current.take(step)
        first = steps[-1] + steps.step
        if following := clip(range(first, first + 2 * len(steps) * steps.step, steps.step)):
            self._next = _Run(following, load, self._on_thread)
        return item
