"""Living through an outage: trying a remote call again until a deadline, saying so, and obeying Ctrl+C.

A call raises `Transient` for a failure that may pass. Anything else that it raises is passed on at once.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 - its exit hook must be older than ours, to run after it
import logging
import math
import os
import queue
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from tokbin.errors import Code, StorageError, TokbinError, bad_argument

T = TypeVar("T")

DEFAULT_SECONDS = 600.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 10.0
BLIP_SECONDS = 2.0  # failures that pass sooner are not worth a word
SILENT_SECONDS = 5.0  # after which a try without an answer is spoken of
REMIND_SECONDS = 60.0
FORGET_SECONDS = 60.0
POLL_SECONDS = 0.2  # how soon a thread that waits notices Ctrl+C

log = logging.getLogger("tokbin")


class Transient(Exception):
    """`error` is raised if the failure does not pass. `wait` is the pause that the service asked for."""

    def __init__(self, error: TokbinError, wait: float | None = None) -> None:
        super().__init__(error, wait)
        self.error, self.wait = error, wait


class OutageError(StorageError):
    """The deadline has passed."""


def retry_seconds() -> float:
    text = os.environ.get("TOKBIN_RETRY_SECONDS") or DEFAULT_SECONDS
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise bad_argument("TOKBIN_RETRY_SECONDS", text, "a number of seconds, 0 or more")


@dataclass(frozen=True)
class Retry:
    """Keep one in a `Location`, so that the driver's deadline is pickled with it and reaches the workers."""

    service: str  # for messages, such as "S3 at http://host". Calls to one service share its outage
    seconds: float = field(default_factory=retry_seconds, compare=False)

    def __call__(self, call: Callable[[], T], timeout: float = math.inf) -> T:
        """`call` must be safe to repeat. Unless it times out by itself, it needs a `timeout`.

        It runs on another thread, where Ctrl+C leaves it behind: so it must not fill the caller's buffers.
        """
        health, pause, failing_since = _health[self.service], FIRST_PAUSE_SECONDS, math.inf
        while True:
            began = time.monotonic()
            try:
                result: T = self._try(call, health, timeout)
            except Transient as failure:
                error, wait = failure.error, failure.wait
            except _Abandoned:
                health.fail(began)
                what, why = f"{self.service} did not answer", "the wait was interrupted"
                raise StorageError(Code.STORAGE_FAILED, what, why, "run it again") from None
            except Exception:
                health.answer()  # a refusal is an answer too
                raise
            else:
                health.answer()
                if failing_since < math.inf or time.monotonic() - began > SILENT_SECONDS:
                    self._say_recovered(health)
                return result
            # From the start of the outage, or tidying up after a call that gave up would wait as long again.
            failing_since = min(failing_since, health.fail(began))
            waited = time.monotonic() - failing_since
            if waited + (wait or 0) >= self.seconds:
                why = f"{error.why} (tried for {waited:.0f} s; TOKBIN_RETRY_SECONDS is {self.seconds:g})"
                raise OutageError(error.code, error.what, why, error.fix) from None
            rest = min((wait or 0) + pause * random.uniform(0.5, 1), self.seconds - waited)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            until = time.monotonic() + rest
            while not _is_interrupted() and (left := until - time.monotonic()) > 0:
                if waited + rest >= BLIP_SECONDS or not health.has_answered:
                    self._say_waiting(health, error.why, failing_since)
                time.sleep(min(left, POLL_SECONDS))
            if _is_interrupted():
                raise error from None

    def _try(self, call: Callable[[], Any], health: _Health, timeout: float) -> Any:
        began, answers = time.monotonic(), _on_spare_thread(call)
        while True:
            try:
                result, error = answers.get(timeout=POLL_SECONDS)
            except queue.Empty:
                now = time.monotonic()
                is_silent = now - max(began, health.answered_at) > SILENT_SECONDS
                # While the service seems well, a try may go on after Ctrl+C: it may be tidying up or saving.
                if (is_silent or health.failing_since is not None) and _is_interrupted():
                    raise _Abandoned from None
                if now - began > timeout:
                    what, why = f"{self.service} did not answer", f"a request took over {timeout:g} s"
                    raise Transient(StorageError(Code.STORAGE_FAILED, what, why, "run it again")) from None
                if is_silent:
                    self._say_waiting(health, "it does not answer", min(began, health.failing_since or now))
                continue
            except KeyboardInterrupt:
                if time.monotonic() - began > 1:
                    health.fail(began)
                raise
            if error:
                raise error
            return result

    def _say_waiting(self, health: _Health, why: str, since: float) -> None:
        left = max(since + self.seconds - time.monotonic(), 0)
        doubt = "" if health.has_answered else ", which has not answered yet, so check its address"
        health.remark = f"waiting for {self.service}{doubt}: {why}; trying for up to {left:.0f} s more"
        health.waited_at = time.monotonic()
        say(self.service, health.remark)

    def _say_recovered(self, health: _Health) -> None:
        with _lock:
            is_news = health.is_announced
            health.is_announced = False
        if is_news:
            log.warning("%s answers again", self.service)


def waiting() -> dict[str, str]:
    """The services that some thread of this process is waiting for, each with a remark for `say`."""
    lately = time.monotonic() - SILENT_SECONDS - 1  # a try is silent for that long before it counts
    return {name: health.remark for name, health in _health.copy().items() if health.waited_at > lately}


def say(service: str, remark: str) -> None:
    """Once a minute at most, however many threads or workers are waiting."""
    health, now = _health[service], time.monotonic()
    with _lock:
        if now - health.said_at < REMIND_SECONDS:
            return
        health.said_at, health.is_announced = now, True
    log.warning("%s", remark)


@dataclass
class _Health:
    """What this process has seen of a service."""

    answered_at: float = -math.inf
    failing_since: float | None = None
    failed_at: float = -math.inf
    waited_at: float = -math.inf
    said_at: float = -math.inf
    is_announced: bool = False
    remark: str = ""

    @property
    def has_answered(self) -> bool:
        return self.answered_at > -math.inf

    def answer(self) -> None:
        self.answered_at, self.failing_since = time.monotonic(), None

    def fail(self, began: float) -> float:
        """Gives the start of the outage. One that nobody has met for a while is taken to have ended."""
        since = self.failing_since
        if since is None or began - self.failed_at > FORGET_SECONDS:
            since = max(began, self.answered_at)
        self.failing_since, self.failed_at = since, time.monotonic()
        return since


class _Abandoned(Exception):
    pass


def _is_interrupted() -> bool:
    """Whether the program is ending, or its main thread is unwinding from Ctrl+C and may be waiting for us.

    Only the main thread gets the signal, and a library has no business installing a handler for it.
    """
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None or _is_exiting.is_set()


# A thread that is blocked on a socket cannot be woken, and a pool's threads are joined at exit. So each try
# runs on a daemon thread, while its caller waits in short spells.

_Answers: TypeAlias = "queue.SimpleQueue[tuple[Any, BaseException | None]]"
_Inbox: TypeAlias = "queue.SimpleQueue[tuple[Callable[[], Any], _Answers]]"


def _on_spare_thread(call: Callable[[], Any]) -> _Answers:
    answers: _Answers = queue.SimpleQueue()
    try:
        inbox = _spare.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="tokbin-request", daemon=True).start()
    inbox.put((call, answers))
    return answers


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            call, answers = inbox.get(timeout=1)
        except queue.Empty:
            with suppress(ValueError):  # a caller has just taken it
                return _spare.remove(inbox)
            continue
        try:
            answer: tuple[Any, BaseException | None] = call(), None
        except BaseException as error:
            answer = None, error
        _spare.append(inbox)
        answers.put(answer)
        del call, answers, answer  # they may hold megabytes


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, and must not wait on a lock held at the fork."""
    global _lock, _spare
    _lock, _spare = threading.Lock(), []


_health: defaultdict[str, _Health] = defaultdict(_Health)
_lock = threading.Lock()
_spare: list[_Inbox] = []
_is_exiting = threading.Event()
os.register_at_fork(after_in_child=_start_afresh)
threading._register_atexit(_is_exiting.set)  # type: ignore[attr-defined]  # atexit's hooks run too late
