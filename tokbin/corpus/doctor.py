"""What this installation can do."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from importlib import metadata

from tokbin import native
from tokbin.cpus import usable_cpus
from tokbin.install_hints import install_command
from tokbin.version import __version__

EXTRAS = {
    "build": ("ray", "pyarrow", "tokenizers", "huggingface_hub", "isal"),
    "s3": ("boto3", "smart_open"),
    "torch": ("torch",),
}


@dataclass(frozen=True)
class DoctorReport:
    version: str
    python: str
    platform: str
    cpus: int
    kernel: str | None  # its instruction set; None if it was not built
    packages: dict[str, str | None]
    missing_extras: dict[str, str]  # each with the command that installs it


def doctor() -> DoctorReport:
    packages = {name: _version(name) for group in (("numpy",), *EXTRAS.values()) for name in group}
    return DoctorReport(
        version=__version__,
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        cpus=usable_cpus(),
        kernel=native.instruction_set() if native.AVAILABLE else None,
        packages=packages,
        missing_extras={
            extra: install_command(extra)
            for extra, group in EXTRAS.items()
            if not all(map(packages.get, group))
        },
    )


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
