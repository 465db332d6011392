"""Making a boto3 client, and turning its failures into errors that a user can act on."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import boto3
import botocore.config
import botocore.exceptions as aws

from tokbin.errors import Code, MissingFileError, StorageError, TokbinError
from tokbin.storage.base import CONCURRENT_CALLS

_BAD_CREDENTIALS = {"ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"}
_CREDENTIALS_FIX = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to working credentials"

_clients: dict[object, Any] = {}
_clients_lock = threading.Lock()


def _forget_clients() -> None:
    """A forked child must not share its parent's connections, or wait on a lock held at the fork."""
    global _clients, _clients_lock
    _clients, _clients_lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_forget_clients)


@dataclass(frozen=True)
class Store:
    """Which service to call. It travels to workers, whose environment is not the driver's; keys never do."""

    endpoint: str | None
    region: str | None

    @classmethod
    def from_environment(cls) -> Store:
        variable = os.environ.get
        return cls(
            variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"),
            variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"),
        )

    @property
    def client(self) -> Any:
        key = (self, os.environ.get("AWS_PROFILE"), os.environ.get("AWS_ACCESS_KEY_ID"))
        with _clients_lock:
            if key not in _clients:
                _clients[key] = self._connect()
            return _clients[key]

    def _connect(self) -> Any:
        config = botocore.config.Config(
            retries={"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", "6"))},
            connect_timeout=10,
            max_pool_connections=2 * CONCURRENT_CALLS,
            # boto3's default checksums break several compatible stores. Uploads carry ContentMD5 instead.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.Session().client(
            "s3", endpoint_url=self.endpoint, region_name=self.region, config=config
        )


def error_code(error: BaseException) -> str:
    """S3's name for a failure. smart_open wraps the client's error in an OSError."""
    response = getattr(getattr(error, "backend_error", error), "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


@contextmanager
def explained(address: object) -> Iterator[None]:
    try:
        yield
    except (aws.ClientError, aws.BotoCoreError, OSError) as error:
        raise _explain(error, str(address)) from None


def _explain(error: Exception, address: str) -> TokbinError:
    code = error_code(error)
    if code in ("NoSuchKey", "404"):
        return MissingFileError(
            Code.MISSING_FILE, f"{address} does not exist", "it was moved or never there", "check the address"
        )
    if code == "NoSuchBucket" or isinstance(error, aws.ParamValidationError):
        return StorageError(
            Code.NO_SUCH_BUCKET,
            f"the bucket of {address} does not exist",
            "the store has no bucket of that name",
            "create it, or check its name and AWS_ENDPOINT_URL",
        )
    if isinstance(error, aws.NoCredentialsError | aws.PartialCredentialsError | aws.ProfileNotFound):
        return StorageError(
            Code.ACCESS_DENIED, f"no AWS credentials for {address}", str(error), _CREDENTIALS_FIX
        )
    if code in _BAD_CREDENTIALS:
        what = f"the AWS credentials for {address} are wrong or have expired"
        return StorageError(Code.ACCESS_DENIED, what, f"the store answered {code}", _CREDENTIALS_FIX)
    if code in ("AccessDenied", "403"):
        fix = "check the credentials in use and the bucket's policy"
        return StorageError(
            Code.ACCESS_DENIED, f"access to {address} is denied", f"the store answered {code}", fix
        )
    # The store's own message can quote the request, and an endpoint can hold a password.
    why = f"the store answered {code}" if code else re.sub(r"//[^/\s]*@", "//", str(error))
    return StorageError(
        Code.STORAGE_FAILED,
        f"cannot use {address}",
        why,
        "check the network and the store, then run it again",
    )
