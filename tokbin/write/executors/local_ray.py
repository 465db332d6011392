"""The environment in which a Ray started by tokbin keeps to this machine."""

from __future__ import annotations

import os
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path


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
