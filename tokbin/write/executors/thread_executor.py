"""Workers as threads of this process. Parsing, encoding, hashing and writing all release the GIL."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokbin.cpus import usable_cpus
from tokbin.write.executors.pool import Event
from tokbin.write.task import STOP_SECONDS, Job, Report, Runner, Task


class ThreadCrew:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def capacity(self) -> int:
        return usable_cpus()

    def hire(self) -> Runner:
        runner = Runner(self._job.worker(one_cpu=False))
        self._events.put(Event(runner, None, Report()))
        return runner

    def send(self, worker: Any, task: Task, report_seconds: float) -> None:
        def work() -> None:
            for report in worker.run(task, report_seconds):
                self._events.put(Event(worker, task, report))

        # A daemon, so that one stuck on the network cannot keep an interrupted process alive.
        threading.Thread(target=work, name="tokbin-work", daemon=True).start()

    def events(self, timeout: float) -> Iterator[Event]:
        with suppress(queue.Empty):
            yield self._events.get(timeout=timeout)
        for _ in range(self._events.qsize()):
            yield self._events.get()

    def dismiss(self, worker: Any) -> None:
        worker.stop(0)

    def stop(self, busy: list[Any]) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        for worker in busy:
            worker.stop(0)
        for worker in busy:
            worker.stop(deadline - time.monotonic())
