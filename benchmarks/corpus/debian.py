"""Reads files out of Debian packages, without installing them and without root."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from benchmarks.harness import WORK, BenchmarkError

DOWNLOADS = WORK / "debs"


def members(package: str, pattern: str) -> Iterator[tuple[str, IO[bytes]]]:
    """The package's files whose path matches. Each can be read only until the next is asked for."""
    command = ["dpkg-deb", "--fsys-tarfile", str(_download(package))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as unpacker:
        assert unpacker.stdout
        yield from tar_members(unpacker.stdout, pattern)
        unpacker.stdout.read()  # the archive's padding
    if unpacker.returncode:
        raise BenchmarkError(f"could not unpack {package}: delete {DOWNLOADS} and run again")


def tar_members(stream: IO[bytes], pattern: str) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and re.search(pattern, member.name) and (file := archive.extractfile(member)):
                yield member.name, file


def versioned(metapackage: str) -> str:
    """The package that holds a metapackage's files, such as linux-doc-6.1 for linux-doc."""
    found = re.search(r"Depends: (\S+)", _apt(["apt-cache", "depends", metapackage]))
    if not found:
        raise BenchmarkError(f"apt does not know {metapackage}: run `apt-get update`")
    return found[1]


def _download(package: str) -> Path:
    pattern = f"{package}_*.deb"
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    if not any(DOWNLOADS.glob(pattern)):
        # By way of another folder, so that half a download is never taken for a package.
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
            _apt(["apt-get", "download", package], cwd=folder)
            shutil.move(next(Path(folder).glob(pattern)), DOWNLOADS)
    return max(DOWNLOADS.glob(pattern))


def _apt(command: list[str], cwd: str | None = None) -> str:
    if not shutil.which(command[0]):
        raise BenchmarkError("the default corpus needs Debian's apt; elsewhere, give your files with --from")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchmarkError(f"`{' '.join(command)}` failed; try `apt-get update`\n{done.stderr}")
    return done.stdout
