"""Objects on S3 or a compatible store."""

from __future__ import annotations

import io
import logging
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import smart_open.s3
from botocore.exceptions import BotoCoreError, ClientError

from tokbin.errors import MissingFileError, bad_argument
from tokbin.storage.base import Entry, Location, PendingFile, changed_while_read, concurrently
from tokbin.storage.s3_client import Store, error_code, explained
from tokbin.storage.s3_upload import Upload, body

# Each range is one GET. Bounded ones spare the store from sending a tail that nobody reads.
RANGE_BYTES = 64 << 20
BODY_ATTEMPTS = 6
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")

logging.getLogger("smart_open").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class S3Path(Location):
    bucket: str
    key: str
    store: Store

    @classmethod
    def parse(cls, address: str) -> S3Path:
        bucket, _, key = address[len("s3://") :].partition("/")
        if not bucket:
            raise bad_argument("an S3 address", address, "of the form s3://bucket/key")
        return cls(bucket, key.rstrip("/"), Store.from_environment())

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> S3Path:
        return replace(self, key=self._prefix + name)

    @property
    def name(self) -> str:
        return posixpath.basename(self.key) or self.bucket

    @property
    def parent(self) -> S3Path:
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def public(self) -> str:
        return str(self)

    def resolved(self) -> S3Path:
        return self

    def stat(self) -> Entry | None:
        if self.key:
            with suppress(MissingFileError), explained(self):
                try:
                    head = self.store.client.head_object(**self._object)
                except ClientError as error:
                    if error_code(error) in ("400", "403"):
                        # A HEAD's answer has no body to name the cause; a GET's has.
                        self.store.client.get_object(**self._object, Range="bytes=0-0")
                    raise
                return Entry(self.name, head["ContentLength"], head["ETag"], head["LastModified"].timestamp())
        return None

    def walk(self, prefix: str = "", depth: int | None = None) -> Iterator[Entry]:
        delimiter = {"Delimiter": "/"} if depth == 1 else {}
        for page in self._pages("list_objects_v2", prefix, **delimiter):
            for item in page.get("Contents", ()):
                name = item["Key"][len(self._prefix) :]
                is_folder_marker = item["Key"].endswith("/")
                if not is_folder_marker and (depth is None or name.count("/") < depth):
                    yield Entry(name, item["Size"], item["ETag"], item["LastModified"].timestamp())

    def folders(self) -> list[str]:
        pages = self._pages("list_objects_v2", Delimiter="/")
        found = (item["Prefix"] for page in pages for item in page.get("CommonPrefixes", ()))
        return sorted(prefix[len(self._prefix) : -1] for prefix in found)

    def read_versioned(self) -> tuple[bytes, str]:
        with explained(self):
            data, answer = self._get()
        return data, answer["ETag"]

    def read_range(self, start: int, stop: int) -> tuple[bytes, int]:
        with explained(self):
            try:
                data, answer = self._get(Range=f"bytes={start}-{stop - 1}")
            except ClientError as error:
                if error_code(error) != "InvalidRange":
                    raise
                return b"", self.store.client.head_object(**self._object)["ContentLength"]
        if "ContentRange" not in answer:  # HTTP lets a server send it all instead
            return data[start:stop], len(data)
        return data, int(answer["ContentRange"].rpartition("/")[2])

    def open(self, size: int, version: str) -> BinaryIO:
        return io.BufferedReader(_PinnedObject(self, size, version))

    def create(self, expected_size: int = 0) -> PendingFile:
        with explained(self):
            return Upload(self.store.client, self.bucket, self.key, expected_size)

    def swap(self, data: bytes, token: str | None) -> bool:
        condition = {"IfNoneMatch": "*"} if token is None else {"IfMatch": token}
        with explained(self):
            try:
                self.store.client.put_object(**self._object, **body(data), **condition)
            except ClientError as error:
                if error_code(error) in _LOST_THE_RACE:
                    return False
                raise
        return True

    def copy_from(self, other: S3Path, size: int) -> None:
        with explained(self):
            self.store.client.copy(other._object, self.bucket, self.key)

    def delete(self, names: Iterable[str]) -> None:
        # One call a key: the bulk call needs a checksum header on which compatible stores disagree.
        with explained(self):
            concurrently(lambda name: self.store.client.delete_object(**(self / name)._object), names)

    def discard_pending(self) -> int:
        uploads = [item for page in self._pages("list_multipart_uploads") for item in page.get("Uploads", ())]
        for upload in uploads:
            with explained(self), suppress(self.store.client.exceptions.NoSuchUpload):
                self.store.client.abort_multipart_upload(
                    Bucket=self.bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                )
        return len(uploads)

    @property
    def _prefix(self) -> str:
        return self.key + "/" if self.key else ""

    @property
    def _object(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key}

    def _get(self, **arguments: str) -> tuple[bytes, dict[str, Any]]:
        """boto3 retries a request, but not a body that breaks off."""
        attempts_left = BODY_ATTEMPTS
        while True:
            answer = self.store.client.get_object(**self._object, **arguments)
            try:
                return answer["Body"].read(), answer
            except BotoCoreError:
                if not (attempts_left := attempts_left - 1):
                    raise

    def _pages(self, call: str, prefix: str = "", **arguments: str) -> Iterator[dict[str, Any]]:
        with explained(self):
            paginator = self.store.client.get_paginator(call)
            yield from paginator.paginate(Bucket=self.bucket, Prefix=self._prefix + prefix, **arguments)


class _PinnedObject(io.RawIOBase):
    """smart_open reconnects after a dropped read. IfMatch keeps it from joining two versions."""

    def __init__(self, location: S3Path, size: int, version: str) -> None:
        self._location, self._size, self._position = location, size, 0
        with self._explained():
            self._reader = smart_open.s3.Reader(
                location.bucket,
                location.key,
                defer_seek=True,
                client=location.store.client,
                client_kwargs={"S3.Client.get_object": {"IfMatch": version}},
                range_chunk_size=RANGE_BYTES,
            )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Costs no request until the next read."""
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with self._explained():
            if self._reader.tell() != self._position:
                self._reader.seek(self._position)
            count: int = self._reader.readinto(buffer)
        self._position += count
        return count

    def close(self) -> None:
        with suppress(AttributeError):  # the reader could not be made
            self._reader.close()
        super().close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with explained(self._location):
            try:
                yield
            except OSError as error:
                if error_code(error) == "PreconditionFailed":
                    raise changed_while_read(self._location) from None
                raise
