"""Workers as threads of this process. Parsing, encoding, hashing and writing all release the GIL."""

from __future__ import annotations

import queue
import threading
import time

from tokbin.write.schedule import Schedule
from tokbin.write.task import Job, Report, Task, attempt

REPORT_SECONDS = 0.1
STOP_SECONDS = 3.0


def run_on_threads(job: Job, schedule: Schedule, workers: int) -> None:
    tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
    reports: queue.SimpleQueue[tuple[Task, Report]] = queue.SimpleQueue()
    stop = threading.Event()
    pool = [job.worker(one_cpu=False) for _ in range(min(workers, schedule.n_left))]

    def work(index: int) -> None:
        while (task := tasks.get()) and not stop.is_set():
            for report in attempt(pool[index], task, stop, REPORT_SECONDS):
                reports.put((task, report))

    # Daemons, so that one stuck on the network cannot keep an interrupted process alive.
    threads = [threading.Thread(target=work, args=[index], daemon=True) for index in range(len(pool))]
    idle = len(threads)
    try:
        for thread in threads:
            thread.start()
        while schedule.n_left:
            while idle and (next_task := schedule.take()):
                tasks.put(next_task)
                idle -= 1
            task, report = reports.get()
            schedule.record(task, report)
            idle += report.is_final
    finally:
        stop.set()
        for _ in threads:
            tasks.put(None)
        deadline = time.monotonic() + STOP_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
