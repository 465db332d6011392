"""One S3 object as a file, to read or to write."""

from __future__ import annotations

import base64
import hashlib
import io
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import smart_open.s3
from botocore.exceptions import BotoCoreError, ClientError

from tokbin.storage.base import PendingFile
from tokbin.storage.s3_client import explained

# Each range is one GET. Bounded ones spare the store from sending a tail that nobody reads.
RANGE_BYTES = 64 << 20
BUFFER_BYTES = 1 << 20  # half the CPU of smart_open's 128 KiB; at 4 MiB the copies cost several times more

PART_BYTES = 8 << 20
PARTS_IN_FLIGHT = 4
MOST_PARTS = 5000  # half of S3's limit, since a file can outgrow its expected size


class ObjectReader(io.RawIOBase):
    """Reads through smart_open, which asks again for the rest after a dropped connection.

    `get_object` must refuse any version but one, or a reconnection could join two.
    """

    def __init__(self, address: object, size: int, get_object: Callable[..., dict[str, Any]]) -> None:
        self._address, self._size, self._position = address, size, 0
        client = SimpleNamespace(get_object=lambda **request: get_object(Range=request["Range"]))
        self._reader = smart_open.s3.Reader(
            "",
            str(address),
            buffer_size=BUFFER_BYTES,
            defer_seek=True,
            client=cast(Any, client),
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
        with explained(self._address):
            if self._reader.tell() != self._position:
                self._reader.seek(self._position)
            # A buffer's worth at a time: asked for more, smart_open grows its buffer by copying.
            count: int = self._reader.readinto(memoryview(buffer)[:BUFFER_BYTES])
        self._position += count
        return count

    def close(self) -> None:
        self._reader.close()
        super().close()


class Upload(PendingFile):
    """Sends its parts while the next are still being made.

    smart_open's writer is not used: it sends parts one at a time, and commits when it is garbage collected.
    """

    def __init__(self, client: Any, bucket: str, key: str, expected_size: int) -> None:
        self._client = client
        self._address = f"s3://{bucket}/{key}"
        self._object = {"Bucket": bucket, "Key": key}
        self._part_bytes = max(PART_BYTES, expected_size // MOST_PARTS)
        self._buffer = bytearray()
        self._parts: list[Future[dict[str, Any]]] = []
        self._senders = ThreadPoolExecutor(PARTS_IN_FLIGHT)
        self._upload_id: str | None = None
        self._mark = os.urandom(8).hex()

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            room = self._part_bytes - len(self._buffer)  # parts are equal in size, as R2 demands
            self._buffer += rest[:room]
            rest = rest[room:]
            if len(self._buffer) == self._part_bytes:
                with explained(self._address):
                    self._send_buffer()

    def commit(self) -> None:
        with explained(self._address):
            if self._upload_id is None:
                self._client.put_object(**self._object, **body(self._buffer))
                return
            if self._buffer:
                self._send_buffer()
            self._complete([part.result() for part in self._parts])
        self._upload_id = None
        self._senders.shutdown()

    def abort(self) -> None:
        self._senders.shutdown(wait=False, cancel_futures=True)
        if self._upload_id is not None:
            with suppress(Exception):
                self._client.abort_multipart_upload(**self._object, UploadId=self._upload_id)
            self._upload_id = None

    def _complete(self, parts: list[dict[str, Any]]) -> None:
        try:
            self._client.complete_multipart_upload(
                **self._object, UploadId=self._upload_id, MultipartUpload={"Parts": parts}
            )
        except (BotoCoreError, ClientError):
            # If only the answer was lost, boto3's next try finds no such upload, yet the object is there.
            # Its ETag would not tell: under encryption that is no digest of the content.
            with suppress(ClientError):
                if self._mark in self._client.head_object(**self._object)["Metadata"].values():
                    return
            raise

    def _send_buffer(self) -> None:
        if self._upload_id is None:
            begun = self._client.create_multipart_upload(**self._object, Metadata={"upload": self._mark})
            self._upload_id = begun["UploadId"]
        if len(self._parts) >= PARTS_IN_FLIGHT:
            self._parts[-PARTS_IN_FLIGHT].result()  # bounds memory, and brings a failure to light early
        self._parts.append(self._senders.submit(self._send, len(self._parts) + 1, self._buffer))
        self._buffer = bytearray()

    def _send(self, number: int, data: bytearray) -> dict[str, Any]:
        sent = self._client.upload_part(
            **self._object, UploadId=self._upload_id, PartNumber=number, **body(data)
        )
        return {"PartNumber": number, "ETag": sent["ETag"]}


def body(data: bytes | bytearray) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}
