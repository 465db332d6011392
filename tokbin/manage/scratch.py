"""Room in a source for files that are needed only for a while."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokbin.errors import StorageError
from tokbin.manage.inventory import SCRATCH
from tokbin.storage import Location
from tokbin.write.heartbeat import heartbeat


@contextmanager
def scratch_in(build: Location) -> Iterator[Location]:
    """`build` is a spare folder with a build's name, so that after a kill `clean` and `rm` remove it."""
    try:
        with heartbeat(build):
            yield build / SCRATCH
    finally:
        with suppress(StorageError):  # `clean` reports it, and this must not hide the first error
            delete_folder(build)


def delete_folder(folder: Location) -> None:
    """Only for one that tokbin made and alone writes to."""
    folder.discard_pending()
    folder.delete([entry.name for entry in folder.walk()])
    folder.prune()
