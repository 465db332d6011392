"""Turning boto3's failures into errors that name their cause and hold no secret. Some may pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import botocore.exceptions as aws
import urllib3.exceptions
from botocore.parsers import ResponseParserError

from tokbin.errors import Code, ConfigError, MissingFileError, StorageError, TokbinError
from tokbin.storage.base import without_password
from tokbin.storage.retry import Transient

_NETWORK_ERRORS = (
    aws.ConnectionError,
    aws.HTTPClientError,
    aws.IncompleteReadError,
    ResponseParserError,  # an answer that is cut short, or a gateway's page
    urllib3.exceptions.HTTPError,  # boto3 lets through a failure in some bodies
    ConnectionError,
    TimeoutError,
)
# These come with a status of 400 or 409, and yet another try may do.
_PASSING = {
    "BadDigest",
    "IncompleteBody",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "XAmzContentSHA256Mismatch",
}
# How compatible stores refuse a call or a header that they lack.
UNSUPPORTED = {"NotImplemented", "501", "NotSupported", "InvalidArgument", "InvalidRequest", "400"}
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_WRONG_REGION = {
    "301",
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "PermanentRedirect",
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


class CredentialsFailed(Exception):
    """No request could be signed. The text says why."""


@contextmanager
def fetching_credentials() -> Iterator[None]:
    """Providers fail with anything, from KeyError to another service's ClientError."""
    try:
        yield
    except _SAFE_TO_QUOTE as error:
        raise CredentialsFailed(str(error)) from None
    except Exception as error:
        if may_pass(error):
            raise
        cause = error_code(error) or type(error).__name__
        why = f"fetching or renewing them failed with {cause}; `aws configure list` shows more"
        raise CredentialsFailed(why) from None


def error_code(error: BaseException) -> str:
    """S3's name for a failure, or the status if it gave none."""
    return str(error.response.get("Error", {}).get("Code", "")) if isinstance(error, aws.ClientError) else ""


def _status(error: BaseException) -> int:
    is_answer = isinstance(error, aws.ClientError)
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)) if is_answer else 0  # type: ignore[attr-defined]


def may_pass(error: BaseException) -> bool:
    status = _status(error)
    is_busy = status in (408, 429) or (status >= 500 and status != 501)
    return is_busy or error_code(error) in _PASSING or isinstance(error, _NETWORK_ERRORS)


def is_refusal(error: Exception) -> bool:
    """Whether another caller might be let in. An expired token, and on some stores none, gets a 400."""
    return isinstance(error, CredentialsFailed) or (_status(error) in (400, 401, 403) and not may_pass(error))


def bad_setting(error: Exception) -> ConfigError:
    return ConfigError(
        Code.BAD_ARGUMENT,
        "the S3 settings cannot be used",
        without_password(str(error)),
        "give AWS_ENDPOINT_URL as https://host or http://host:port, and check the other AWS_ settings",
    )


@contextmanager
def explained(address: object) -> Iterator[None]:
    """For one try. Raises `Transient` where another may do."""
    try:
        yield
    except (aws.ClientError, aws.BotoCoreError, CredentialsFailed, OSError, *_NETWORK_ERRORS) as error:
        code = error_code(error)
        # The store's own message can quote the request, with its token.
        why = f"the store answered {code}" if code else without_password(str(error).partition("\n")[0])
        if named := _lasting_cause(error, str(address), why):
            raise named from None
        fix = "check the network, the store and AWS_ENDPOINT_URL, then run it again"
        failure = StorageError(Code.STORAGE_FAILED, f"cannot use {address}", why, fix)
        raise (Transient(failure, _asked_pause(error)) if may_pass(error) else failure) from None


def _asked_pause(error: Exception) -> float | None:
    answer = error.response.get("ResponseMetadata", {}) if isinstance(error, aws.ClientError) else {}
    asked = answer.get("HTTPHeaders", {}).get("retry-after", "")
    return float(asked) if asked.isdecimal() else None


def _lasting_cause(error: Exception, address: str, why: str) -> TokbinError | None:
    code = error_code(error)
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
    if code in _WRONG_REGION:
        what = f"the bucket of {address} is in another region"
        return ConfigError(Code.BAD_ARGUMENT, what, why, "set AWS_REGION to the bucket's region")
    if code == "QuotaExceeded" or _status(error) == 507:
        fix = "free some space, then run the same command; finished shards are kept"
        return StorageError(Code.DISK_FULL, f"no room to write {address}", why, fix)
    if isinstance(error, aws.SSLError) and "certificate" in why.lower():
        fix = "check AWS_ENDPOINT_URL; for a private authority, name its certificate in AWS_CA_BUNDLE"
        return ConfigError(
            Code.BAD_ARGUMENT, f"the certificate of {address}'s store is not trusted", why, fix
        )
    speaks_no_tls = isinstance(error, aws.SSLError) and "WRONG_VERSION_NUMBER" in why
    if speaks_no_tls or isinstance(error, aws.EndpointProviderError):
        return bad_setting(error)
    denial = None if may_pass(error) else _denial(error, address)
    return denial and StorageError(Code.ACCESS_DENIED, denial[0], why, denial[1])


def _denial(error: Exception, address: str) -> tuple[str, str] | None:
    """What is refused, and the fix."""
    code = error_code(error)
    if isinstance(error, CredentialsFailed):
        return f"the AWS credentials for {address} are missing or unusable", _CREDENTIALS_FIX
    if code in _BAD_CREDENTIALS:
        return f"the AWS credentials for {address} are wrong or have expired", _CREDENTIALS_FIX
    if code == "InvalidObjectState":
        return f"{address} is archived", "restore it with `aws s3api restore-object`, which can take hours"
    if code == "RequestTimeTooSkewed":
        return f"this machine's clock is too far from that of {address}'s store", "set the clock, as NTP does"
    if code.startswith("KMS.") or (code == "AccessDenied" and "kms:" in str(error)):
        fix = "check that the key is enabled, and allow these credentials kms:Decrypt and kms:GenerateDataKey"
        return f"the KMS key of {address} cannot be used", fix
    if _status(error) in (401, 403):
        return f"access to {address} is denied", "check the credentials in use and the bucket's policy"
    return None
