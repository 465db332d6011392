"""Workers as threads of this process. Parsing, encoding, hashing and writing all release the GIL."""

from __future__ import annotations

import queue
import threading
import time

from tokbin.write.schedule import Schedule
from tokbin.write.task import Job, Report, Seat, Task, Worker, attempt

REPORT_SECONDS = 0.1
STOP_SECONDS = 3.0


def run_on_threads(job: Job, schedule: Schedule, workers: int) -> None:
    reports: queue.SimpleQueue[tuple[Seat[Worker], Task, Report]] = queue.SimpleQueue()
    stop = threading.Event()
    seats = [Seat(job.worker(one_cpu=False)) for _ in range(min(workers, schedule.n_left))]
    threads: dict[int, threading.Thread] = {}

    def work(seat: Seat[Worker], task: Task) -> None:
        for report in attempt(seat.worker, task, stop, REPORT_SECONDS):
            reports.put((seat, task, report))

    try:
        while schedule.n_left:
            for seat in seats:
                if seat.is_free and (task := schedule.take()):
                    seat.assign(task)
                    # A daemon, so that one stuck on the network cannot keep an interrupted process alive.
                    threads[task.number] = threading.Thread(target=work, args=(seat, task), daemon=True)
                    threads[task.number].start()
            seat, task, report = reports.get()
            seat.note(task, report)
            schedule.record(task, report)
            if report.is_final:
                del threads[task.number]
    finally:
        stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in filter(threading.Thread.is_alive, threads.values()):
            thread.join(max(deadline - time.monotonic(), 0))
