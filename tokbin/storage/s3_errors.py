"""Turning boto3's failures into errors that a user can act on, and that hold no secret."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import botocore.exceptions as aws
import urllib3.exceptions

from tokbin.errors import Code, ConfigError, MissingFileError, StorageError, TokbinError
from tokbin.storage.base import without_password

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
