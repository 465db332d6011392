"""Objects on S3 or a compatible store: the `Location`, and how it lists keys."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, TypeAlias

from botocore.exceptions import ClientError
from urllib3.exceptions import HTTPError

from tokbin.errors import MissingFileError, bad_argument
from tokbin.storage.base import (
    CONCURRENT_CALLS,
    Entry,
    Location,
    PendingFile,
    changed_while_read,
    concurrently,
    without_password,
)
from tokbin.storage.s3_client import NETWORK_ERRORS, Store, error_code, explained
from tokbin.storage.s3_files import ObjectReader, Upload, body

BODY_ATTEMPTS = 6
_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_CONDITION_REFUSED = ("NotImplemented", "501", "NotSupported", "InvalidArgument", "InvalidRequest", "400")


@dataclass(frozen=True)
class S3Path(Location):
    is_remote = True

    bucket: str
    key: str
    store: Store

    @classmethod
    def parse(cls, address: str) -> S3Path:
        bucket, _, key = address[len("s3://") :].partition("/")
        if "@" in bucket or (":" in bucket and "@" in key):
            expected = "free of keys: put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            raise bad_argument("an S3 address", without_password(address), expected)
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
                    head = self._read("head_object")
                except ClientError as error:
                    if error_code(error) in ("400", "403"):
                        # A HEAD's answer has no body to name the cause; a GET's has.
                        self._read("get_object", Range="bytes=0-0")["Body"].close()
                    raise
                return Entry(self.name, head["ContentLength"], head["ETag"], head["LastModified"].timestamp())
        return None

    def walk(self, prefix: str = "", depth: int | None = None) -> Iterator[Entry]:
        with explained(self):
            most_slashes = None if depth is None else self._prefix.count("/") + depth - 1
            for item in list_objects(self._list, self._prefix + prefix, most_slashes):
                name = item["Key"][len(self._prefix) :]
                yield Entry(name, item["Size"], item["ETag"], item["LastModified"].timestamp())

    def folders(self) -> list[str]:
        with explained(self):
            return sorted(folder[len(self._prefix) : -1] for folder in list_folders(self._list, self._prefix))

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
                return b"", self._read("head_object")["ContentLength"]
        if "ContentRange" not in answer:  # HTTP lets a server send it all instead
            return data[start:stop], len(data)
        return data, int(answer["ContentRange"].rpartition("/")[2])

    def open(self, size: int, version: str) -> BinaryIO:
        return io.BufferedReader(ObjectReader(self, size, partial(self._get_pinned, version)))

    def create(self, expected_size: int = 0) -> PendingFile:
        with explained(self):
            return Upload(self.store.client, self.bucket, self.key, expected_size)

    def swap(self, data: bytes, token: str | None) -> bool:
        # Looking first is all the guard there is on a store that refuses or ignores conditions.
        if ((now := self.stat()) and now.version) != token:
            return False
        condition = {"IfNoneMatch": "*"} if token is None else {"IfMatch": token}
        with explained(self):
            try:
                self.store.client.put_object(**self._object, **body(data), **condition)
            except ClientError as error:
                if error_code(error) in _LOST_THE_RACE:
                    # After a lost answer, boto3's next try loses the race to its own first.
                    was_retried = error.response["ResponseMetadata"].get("RetryAttempts")
                    return bool(was_retried and self.stat() and self.read() == data)
                if error_code(error) not in _CONDITION_REFUSED:
                    raise
                self.write(data)
        return True

    def copy_from(self, other: Location, size: int) -> None:
        if not (isinstance(other, S3Path) and other.store == self.store):
            super().copy_from(other, size)
            return
        with explained(self):
            self.store.client.copy(other._object, self.bucket, self.key)

    def delete(self, names: Iterable[str]) -> None:
        # One call a key: the bulk call needs a checksum header on which compatible stores disagree.
        with explained(self):
            concurrently(lambda name: self.store.client.delete_object(**(self / name)._object), names)

    def discard_pending(self) -> int:
        with explained(self):
            paginator = self.store.client.get_paginator("list_multipart_uploads")
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self._prefix)
            uploads = [item for page in pages for item in page.get("Uploads", ())]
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

    def _read(self, call: str, **arguments: str) -> dict[str, Any]:
        """boto3 reads the body of a GET's refusal outside its retries, and lets urllib3's error through."""
        read = partial(self.store.read, call, **self._object | arguments)
        for _ in range(BODY_ATTEMPTS - 1):
            with suppress(HTTPError):
                return read()
        return read()

    def _list(self, **arguments: str) -> dict[str, Any]:
        return self.store.read("list_objects_v2", Bucket=self.bucket, **arguments)

    def _get(self, **arguments: str) -> tuple[bytes, dict[str, Any]]:
        """boto3 retries a request, but not a body that breaks off."""
        attempts_left = BODY_ATTEMPTS
        while True:
            answer = self._read("get_object", **arguments)
            try:
                return answer["Body"].read(), answer
            except NETWORK_ERRORS:
                if not (attempts_left := attempts_left - 1):
                    raise

    def _get_pinned(self, version: str, **arguments: str) -> dict[str, Any]:
        try:
            answer = self._read("get_object", IfMatch=version, **arguments)
        except ClientError as error:
            if error_code(error) in ("PreconditionFailed", "InvalidRange"):
                raise changed_while_read(self) from None
            raise
        if answer.get("ETag", version).strip('"') != version.strip('"'):  # the store ignores IfMatch
            answer["Body"].close()
            raise changed_while_read(self)
        return answer


# Listing. One prefix's pages come one after another, so a big listing goes by its folders at once.

Item: TypeAlias = dict[str, Any]
Query: TypeAlias = dict[str, str]
ListCall: TypeAlias = Callable[..., dict[str, Any]]

# A folder costs a request. Where a page spans more of them than this, going on page by page is faster.
MOST_FOLDERS_A_PAGE = CONCURRENT_CALLS // 2


def list_objects(call: ListCall, prefix: str, most_slashes: int | None) -> Iterator[Item]:
    """In no set order, and without folder markers. A listing that fits one page takes one request."""

    def is_in_reach(key: str) -> bool:
        return most_slashes is None or key.count("/") <= most_slashes

    def first_query(prefix: str) -> Query:
        return {"Prefix": prefix} if is_in_reach(prefix + "/") else {"Prefix": prefix, "Delimiter": "/"}

    waiting = [first_query(prefix)]
    running: set[Future[tuple[list[Item], list[str], list[Query]]]] = set()
    pool = ThreadPoolExecutor(CONCURRENT_CALLS)
    try:
        while waiting or running:
            while waiting and len(running) < CONCURRENT_CALLS:
                running.add(pool.submit(_page, call, waiting.pop()))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for page in done:
                items, folders, queries = page.result()
                waiting += [first_query(folder) for folder in folders if is_in_reach(folder)] + queries
                yield from (item for item in items if is_in_reach(item["Key"]) and item["Key"][-1] != "/")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def list_folders(call: ListCall, prefix: str) -> Iterator[str]:
    queries = [{"Prefix": prefix, "Delimiter": "/"}]
    while queries:
        _, folders, queries = _page(call, queries[0])
        yield from folders


def _page(call: ListCall, query: Query) -> tuple[list[Item], list[str], list[Query]]:
    """The page's objects and folders, and the query that goes on from it, if one must."""
    page = call(**query)
    items = page.get("Contents", [])
    folders = [folder["Prefix"] for folder in page.get("CommonPrefixes", ())]
    if not page.get("IsTruncated"):
        return items, folders, []
    if query.keys() == {"Prefix"}:
        names = (item["Key"][len(query["Prefix"]) :] for item in items)
        if 0 < len({name.partition("/")[0] for name in names if "/" in name}) <= MOST_FOLDERS_A_PAGE:
            # Begun anew, since going on from the last key would trust each store's order of keys.
            return [], [], [query | {"Delimiter": "/"}]
    return items, folders, [query | {"ContinuationToken": page["NextContinuationToken"]}]
