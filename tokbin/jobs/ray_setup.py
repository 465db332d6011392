"""Around Ray, without importing it: keeping a private Ray to this machine, and probing a cluster's head."""

from __future__ import annotations

import os
import site
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tokbin.errors import Code, ExecutionError

PROBE_SECONDS = 3.0
SILENCE_SECONDS = 15.0  # well short of the 60 after which Ray ends the driver without a word of ours


@contextmanager
def private_ray_environment() -> Iterator[str]:
    """For the time of `ray.init`, whose processes inherit it. Gives the home that workers must return to."""
    home = os.path.expanduser("~")
    folder = Path(tempfile.gettempdir(), f"tokbin-ray-home-{os.getuid()}")
    # Unless the home folder holds this file, Ray asks cloud metadata addresses where it is running.
    # Ray looks some time after it has started, so the file is kept.
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        folder = Path(tempfile.mkdtemp(prefix="tokbin-ray-home-"))
    if not (config := folder / "ray_bootstrap_config.yaml").exists():
        config.write_text("{}\n")
    variables = {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip install --user` put Ray, which follows HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what binds Ray to loopback
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        variables["RAY_AUTH_TOKEN_PATH"] = _token_file(home if os.access(home, os.W_OK) else folder)
    with environment(variables):
        yield home


def _token_file(home: str | Path) -> str:
    """The token that Ray itself would use or make, since a process keeps to the first one that it loads."""
    path = Path(home, ".ray", "auth_token")
    path.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError), open(path, "x", opener=partial(os.open, mode=0o600)) as file:
        file.write(os.urandom(32).hex())
    return str(path)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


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
    """Whether a cluster's head answers. Left to itself, Ray retries for minutes, or ends the process."""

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
