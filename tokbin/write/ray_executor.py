"""Workers as Ray actors. This is the one module that imports Ray."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tokbin.errors import Code, ExecutionError, TokbinError, as_tokbin_error, needs_extra
from tokbin.write.local_ray import private_ray_environment
from tokbin.write.schedule import Schedule
from tokbin.write.task import Job, Report, Seat, Task, attempt

with needs_extra("build", "--executor ray"):
    import ray
    import ray.exceptions
    from ray._private import ray_constants

OBJECT_STORE_BYTES = 256 << 20  # only the tokenizer goes through it
STOP_SECONDS = 3.0


def run_on_ray(
    job: Job, schedule: Schedule, workers: int | None, address: str | None, local_cpus: int
) -> None:
    with _connection(address, min(workers or local_cpus, schedule.n_left)) as home:
        pool = _Pool(job, schedule, home)
        try:
            pool.run(workers or int(ray.cluster_resources().get("CPU", 1)))
        finally:
            pool.close()


class _Actor:
    def start(self, job: Job, home: str | None) -> TokbinError | None:
        if home:
            os.environ["HOME"] = home  # where the AWS credentials are
        self._stop, self._slots = threading.Event(), threading.Semaphore(2)
        try:
            self._worker = job.worker(one_cpu=True)
        except Exception as error:
            return as_tokbin_error(error)
        return None

    def run(self, task: Task, interval: float) -> Iterator[Report]:
        with self._slots:
            yield from attempt(self._worker, task, self._stop, interval)

    def stop(self) -> None:
        """Returns once the open shard has been abandoned, so that no temporary file or upload is left."""
        self._stop.set()
        with self._slots, self._slots:
            pass


class _Pool:
    def __init__(self, job: Job, schedule: Schedule, home: str | None) -> None:
        self._schedule, self._home = schedule, home
        self._job = ray.put(job)
        self._actor_class = ray.remote(num_cpus=1, max_concurrency=3)(_Actor)
        self._starting: dict[Any, Any] = {}  # the answer to `start`, to its actor
        self._seats: list[Seat[Any]] = []
        self._running: dict[Any, tuple[Seat[Any], Task]] = {}  # by the stream of its reports

    def run(self, workers: int) -> None:
        interval = max(0.2, workers / 200)  # whatever the pool's size, about 200 reports a second at most
        while self._schedule.n_left:
            for _ in range(min(workers, self._schedule.n_left) - len(self._starting) - len(self._seats)):
                actor = self._actor_class.remote()
                self._starting[actor.start.remote(self._job, self._home)] = actor
            for seat in self._seats:
                if seat.is_free and (task := self._schedule.take()):
                    seat.assign(task)
                    self._running[seat.worker.run.remote(task, interval)] = (seat, task)
            for answer in self._answers():
                if answer in self._starting:
                    self._on_started(answer)
                else:
                    self._on_report(answer)

    def close(self) -> None:
        with suppress(Exception):
            if stopping := [seat.worker.stop.remote() for seat in self._seats if seat.tasks]:
                ray.wait(stopping, num_returns=len(stopping), timeout=STOP_SECONDS)
            for actor in (*(seat.worker for seat in self._seats), *self._starting.values()):
                ray.kill(actor)

    def _answers(self) -> list[Any]:
        """All that are ready, since a wait takes time for each one that is pending."""
        pending = [*self._starting, *self._running]
        if not ray.wait(pending, timeout=0.5)[0]:
            return []
        return list(ray.wait(pending, num_returns=len(pending), timeout=0)[0])

    def _on_started(self, answer: Any) -> None:
        self._seats.append(Seat(self._starting.pop(answer)))
        try:
            error = ray.get(answer)
        except ray.exceptions.RayError as failure:
            fix = "install the same tokbin, with its build extra, on every node"
            raise ExecutionError(
                Code.RAY_UNAVAILABLE, "a worker could not start", _gist(failure), fix
            ) from None
        if error:
            raise error

    def _on_report(self, stream: Any) -> None:
        seat, task = self._running[stream]
        try:
            report: Report = ray.get(next(stream))
        except (ray.exceptions.RayError, StopIteration) as failure:
            report = Report(
                error=ExecutionError(Code.UNITS_FAILED, "its worker died", _gist(failure), "try again")
            )
            if seat in self._seats:
                self._seats.remove(seat)
                ray.kill(seat.worker)
        if report.is_final:
            del self._running[stream]
        seat.note(task, report)
        self._schedule.record(task, report)


@contextmanager
def _connection(address: str | None, local_cpus: int) -> Iterator[str | None]:
    """Uses the caller's Ray, joins a cluster, or starts a private one. Gives the user's home for the last."""
    if ray.is_initialized():
        yield None
        return
    try:
        if address:
            _init(
                f"cannot reach the Ray cluster at {address}",
                "check --address and `ray status`",
                address=address,
            )
        yield None if address else _start_private(local_cpus)
    finally:
        ray.shutdown()


def _start_private(cpus: int) -> str:
    # Ray reads this from the environment on import, which may have happened already.
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with private_ray_environment() as home:
            _init(
                "cannot start Ray on this machine",
                "use --executor threads",
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
            )
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before
    return home


def _init(what: str, fix: str, **options: Any) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    # Ray puts the working directory on its workers' path, where a checkout would hide the installed tokbin.
    is_shadowed = os.path.isdir("tokbin") and not os.path.samefile("tokbin", Path(__file__).parent.parent)
    try:
        with chdir("/") if is_shadowed else nullcontext():
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        raise ExecutionError(Code.RAY_UNAVAILABLE, what, _gist(error), fix) from None
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # ray.init has replaced it


def _gist(error: BaseException) -> str:
    """Ray's messages run to a page. A remote exception ends with its cause; the others begin with it."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return (
        lines[-1] if "Traceback" in str(error) or isinstance(error, ray.exceptions.RayTaskError) else lines[0]
    )
