"""Whether a Ray cluster's head answers. Left to itself, Ray retries for minutes, or ends the process."""

from __future__ import annotations

import socket
import time

from tokbin.errors import Code, ExecutionError

PROBE_SECONDS = 3.0
SILENCE_SECONDS = 15.0  # well short of the 60 after which Ray ends the driver without a word of ours


def check_address(address: str) -> None:
    if "://" in address:
        why = "the driver must be a member of the cluster, not a client of it or of its dashboard"
    elif ":" in address and not Head(address).answers():
        why = "nothing answers there"
    else:
        return
    fix = "on a node of the cluster, use --address auto or HOST:6379; from elsewhere, use `ray job submit`"
    raise ExecutionError(Code.RAY_UNAVAILABLE, f"cannot join the Ray cluster at {address}", why, fix)


class Head:
    def __init__(self, address: str) -> None:
        self.is_silent = False
        self._address = address
        self._probed_at = time.monotonic()

    def answers(self) -> bool:
        host, _, port = self._address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS).close()
            self.is_silent = False
        except (OSError, ValueError, OverflowError):
            self.is_silent = True
        self._probed_at = time.monotonic()
        return not self.is_silent

    def check(self) -> None:
        if time.monotonic() - self._probed_at > PROBE_SECONDS:
            self.wait()

    def wait(self) -> None:
        """For before any call that goes to the head, which would block without it."""
        since = time.monotonic()
        while not self.answers():
            if time.monotonic() - since > SILENCE_SECONDS:
                what, why = (
                    f"the Ray head at {self._address} is gone",
                    f"it has not answered for {SILENCE_SECONDS:g} s",
                )
                fix = "start it again and run the same command, to resume"
                raise ExecutionError(Code.RAY_UNAVAILABLE, what, why, fix)
            time.sleep(PROBE_SECONDS / 3)
