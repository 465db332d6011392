"""Making boto3 clients, and turning their failures into errors that say what to do and hold no secret."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import botocore.config
import botocore.exceptions as aws
import botocore.session
import botocore.utils
import urllib3.exceptions
from boto3 import Session

from tokbin.errors import Code, ConfigError, MissingFileError, StorageError, TokbinError
from tokbin.storage.base import CONCURRENT_CALLS, without_password

ATTEMPTS = 8
# A client keeps what these said when it was made.
_SETTINGS = "PROFILE ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN CONFIG_FILE MAX_ATTEMPTS".split()

NETWORK_ERRORS = (
    aws.ConnectionError,
    aws.HTTPClientError,
    aws.IncompleteReadError,
    urllib3.exceptions.HTTPError,  # boto3 lets a TLS failure in a body through
)
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_CREDENTIALS_FIX = (
    "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to working credentials; "
    "with SSO, run: aws sso login"
)
# The text of others can quote what a credential program printed.
_SAFE_TO_QUOTE = (
    aws.NoCredentialsError,
    aws.PartialCredentialsError,
    aws.ProfileNotFound,
    aws.ConfigParseError,
    aws.InvalidConfigError,
    aws.SSOError,
    aws.TokenRetrievalError,
)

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

    @classmethod
    def from_environment(cls) -> Store:
        variable = os.environ.get
        endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        return cls(
            without_password(endpoint) if endpoint else None,  # boto3 would not send it anyway
            variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"),
        )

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
        attempts = int(os.environ.get("AWS_MAX_ATTEMPTS", str(ATTEMPTS)))
        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if unsigned else None,
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=5,
            max_pool_connections=2 * CONCURRENT_CALLS,
            # boto3's default checksums break several compatible stores. Uploads carry ContentMD5 instead.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = session.client("s3", endpoint_url=self.endpoint, region_name=self.region, config=config)
        _ = urlsplit(client.meta.endpoint_url).port  # raises now what the first request would
        if not unsigned:
            client.meta.events.register("before-sign.s3", partial(_check_credentials, credentials))
        return client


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


class CredentialsFailed(Exception):
    """No request could be signed. The text says why."""


@contextmanager
def fetching_credentials() -> Iterator[None]:
    """Providers fail with anything, from KeyError to another service's ClientError."""
    try:
        yield
    except NETWORK_ERRORS:
        raise  # worth another try
    except _SAFE_TO_QUOTE as error:
        raise CredentialsFailed(str(error)) from None
    except Exception as error:
        cause = error_code(error) or type(error).__name__
        why = f"fetching or renewing them failed with {cause}; `aws configure list` shows more"
        raise CredentialsFailed(why) from None


def error_code(error: BaseException) -> str:
    """S3's name for a failure, or the status if it gave none. smart_open wraps the error in an OSError."""
    response = getattr(getattr(error, "backend_error", error), "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def is_refusal(error: Exception) -> bool:
    """Whether another caller might be let in. An expired token, and on some stores none, gets a 400."""
    if isinstance(error, aws.ClientError):
        return error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 401, 403)
    return isinstance(error, CredentialsFailed)


def bad_setting(error: Exception) -> ConfigError:
    return ConfigError(
        Code.BAD_ARGUMENT,
        "the S3 settings cannot be used",
        without_password(str(error)),
        "give AWS_ENDPOINT_URL as https://host or http://host:port, and check the other AWS_ settings",
    )


@contextmanager
def explained(address: object) -> Iterator[None]:
    try:
        yield
    except (aws.ClientError, aws.BotoCoreError, CredentialsFailed, OSError, *NETWORK_ERRORS) as error:
        raise _explain(error, str(address)) from None


def _explain(error: Exception, address: str) -> TokbinError:
    code = error_code(error)
    # The store's own message can quote the request, with its token.
    why = f"the store answered {code}" if code else without_password(str(error))
    if code in ("NoSuchKey", "404"):
        return MissingFileError(
            Code.MISSING_FILE, f"{address} does not exist", "it was moved or never there", "check the address"
        )
    if code in ("NoSuchBucket", "InvalidBucketName") or isinstance(error, aws.ParamValidationError):
        return StorageError(
            Code.NO_SUCH_BUCKET,
            f"the bucket of {address} does not exist",
            "the store has no bucket of that name",
            "create it, or check its name and AWS_ENDPOINT_URL",
        )
    if isinstance(error, CredentialsFailed):
        what = f"the AWS credentials for {address} are missing or unusable"
        return StorageError(Code.ACCESS_DENIED, what, why, _CREDENTIALS_FIX)
    if code in _BAD_CREDENTIALS:
        what = f"the AWS credentials for {address} are wrong or have expired"
        return StorageError(Code.ACCESS_DENIED, what, why, _CREDENTIALS_FIX)
    if code in ("AccessDenied", "AllAccessDisabled", "Unauthorized", "401", "403"):
        fix = "check the credentials in use and the bucket's policy"
        return StorageError(Code.ACCESS_DENIED, f"access to {address} is denied", why, fix)
    if isinstance(error, aws.EndpointProviderError):
        return bad_setting(error)
    fix = "check the network, the store and AWS_ENDPOINT_URL, then run it again"
    return StorageError(Code.STORAGE_FAILED, f"cannot use {address}", why, fix)
