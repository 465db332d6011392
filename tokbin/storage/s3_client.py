"""Making boto3 clients, and calling them until a call succeeds or its time is up."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import botocore.config
import botocore.exceptions as aws
import botocore.session
import botocore.utils
from boto3 import Session

from tokbin.storage.base import CONCURRENT_CALLS, without_password
from tokbin.storage.retry import Retry
from tokbin.storage.s3_errors import (
    CredentialsFailed,
    bad_setting,
    explained,
    fetching_credentials,
    is_refusal,
)

T = TypeVar("T")

CONNECT_SECONDS = 5
SILENCE_SECONDS = 15
# A store may say nothing while it joins or copies an object. S3 itself sends spaces meanwhile.
SLOW_CALLS, SLOW_CALL_SECONDS = ("CompleteMultipartUpload", "CopyObject", "UploadPartCopy"), 90
# A client keeps what these said when it was made.
_SETTINGS = "PROFILE ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN CONFIG_FILE CA_BUNDLE".split()

_clients: dict[object, Any] = {}
_clients_lock = threading.Lock()
_read_unsigned: dict[tuple[Store, str], bool] = {}  # which way last worked, for each bucket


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
    retry: Retry = field(compare=False)

    @classmethod
    def from_environment(cls) -> Store:
        variable = os.environ.get
        endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        endpoint = without_password(endpoint) if endpoint else None  # boto3 would not send it anyway
        region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
        return cls(endpoint, region, Retry(f"S3 at {endpoint}" if endpoint else "S3"))

    def persist(self, address: object, attempt: Callable[[], T]) -> T:
        """Every call goes through here. `attempt` is one try, and sees boto3's own exceptions."""

        def explained_attempt() -> T:
            with explained(address):
                return attempt()

        return self.retry(explained_attempt)

    @property
    def client(self) -> Any:
        return self._client(unsigned=False)

    def read(self, call: str, **arguments: str) -> dict[str, Any]:
        """Makes a call that changes nothing. If it is refused, the bucket may be public: tries unsigned."""
        bucket = (self, arguments["Bucket"])
        first = _read_unsigned.get(bucket, False)
        refusals = {}
        for unsigned in (first, not first):
            try:
                answer: dict[str, Any] = getattr(self._client(unsigned=unsigned), call)(**arguments)
            except (aws.ClientError, CredentialsFailed) as error:
                if not is_refusal(error):
                    raise
                refusals[unsigned] = error
            else:
                _read_unsigned[bucket] = unsigned
                return answer
        raise refusals[False]  # it is private, so what matters is why the credentials did not do

    def _client(self, *, unsigned: bool) -> Any:
        key = (self, unsigned, *(os.environ.get(f"AWS_{name}") for name in _SETTINGS))
        with _clients_lock:
            if key not in _clients:
                try:
                    _clients[key] = self._connect(unsigned=unsigned)
                except (ValueError, aws.BotoCoreError) as error:
                    raise bad_setting(error) from None
            return _clients[key]

    def _connect(self, *, unsigned: bool) -> Any:
        core = botocore.session.get_session()
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        with fetching_credentials():
            session = Session(botocore_session=core)
            credentials = None if unsigned else session.get_credentials()
        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if unsigned else None,
            retries={"mode": "standard", "total_max_attempts": 1},  # its budget is shared by all threads
            connect_timeout=CONNECT_SECONDS,
            read_timeout=SILENCE_SECONDS,
            max_pool_connections=2 * CONCURRENT_CALLS,
            # boto3's default checksums break several compatible stores. Uploads carry one of ours.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = session.client("s3", endpoint_url=self.endpoint, region_name=self.region, config=config)
        _ = urlsplit(client.meta.endpoint_url).port  # raises now what the first request would
        unhashed = copy.copy(client.meta.config)
        unhashed.s3 = {"payload_signing_enabled": False, **(unhashed.s3 or {})}
        for call in ("PutObject", "UploadPart"):
            client.meta.events.register(f"before-sign.s3.{call}", partial(_spare_the_hash, unhashed))
        for call in SLOW_CALLS:
            client.meta.events.register(f"before-call.s3.{call}", _allow_more_time)
        if not unsigned:
            client.meta.events.register("before-sign.s3", partial(_check_credentials, credentials))
        return client


def _spare_the_hash(unhashed: Any, request: Any, **_: object) -> None:
    """boto3 would sign a body's SHA-256. That is needless where TLS guards it, or its MD5 is signed."""
    if request.url.startswith("https") or "Content-MD5" in request.headers:
        request.context["client_config"] = unhashed


def _allow_more_time(context: dict[str, Any], **_: object) -> None:
    context["read_timeout"] = SLOW_CALL_SECONDS


def _check_credentials(credentials: Any, **_: object) -> None:
    """Renews them just before boto3 would, so that a failure to is not taken for the store's."""
    with fetching_credentials():
        if credentials is None:
            raise aws.NoCredentialsError
        keys = credentials.get_frozen_credentials()
    header = keys.access_key + (keys.token or "")
    if not (header.isascii() and header.isprintable()):  # http.client's own error would quote them
        raise CredentialsFailed(
            "the key id or the session token holds a line break or another stray character"
        )


def _parse_time(value: Any) -> Any:
    """boto3's own parser is most of the CPU time of a listing."""
    is_iso = isinstance(value, str) and value.endswith("Z")
    return datetime.fromisoformat(value) if is_iso else botocore.utils.parse_timestamp(value)
