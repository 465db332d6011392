"""Local disk and S3 behind one small interface, and the Hub and the web as input."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from tokbin.errors import bad_argument, needs_extra
from tokbin.storage.base import Entry, Location, PendingFile, concurrently, without_password
from tokbin.storage.local import LocalPath

__all__ = ["Entry", "LocalPath", "Location", "PathLike", "PendingFile", "as_list", "concurrently", "locate"]

PathLike: TypeAlias = "str | os.PathLike[str] | Location"
_OR_INPUT = " or, for input, hf://datasets/OWNER/NAME/path or https://host/file"


def locate(path: PathLike) -> Location:
    if isinstance(path, Location):
        return path
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text:
        raise bad_argument("a path", path, "a local path or an s3://bucket/key address")
    if text.lower().startswith("s3://"):
        with needs_extra("s3", "an s3:// address"):
            from tokbin.storage.s3 import S3Path
        return S3Path.parse(text)
    if text.lower().startswith("hf://"):
        with needs_extra("build", "an hf:// address"):
            from tokbin.storage.hub import HubPath
        return HubPath.parse(text)
    if text.lower().startswith(("https://", "http://")):
        with needs_extra("build", "an https:// address"):
            from tokbin.storage.web import WebPath
        return WebPath.parse(text)
    # pathlib folds "s3://" to "s3:/", which would otherwise become a local folder named "s3:".
    if re.match(r"[a-z][a-z0-9+]+:/", text, re.IGNORECASE):
        shown = without_password(text.partition("?")[0])  # a presigned URL's query is a secret too
        raise bad_argument("a path", shown, "a local path, or a str of the form s3://bucket/key" + _OR_INPUT)
    return LocalPath(os.path.expanduser(text))


def as_list(paths: PathLike | Iterable[PathLike] | None) -> list[PathLike]:
    """For arguments that take one path or several."""
    if isinstance(paths, str | os.PathLike | Location):
        return [paths]
    return [] if paths is None else list(paths)
