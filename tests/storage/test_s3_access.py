"""Credentials, endpoints and public buckets."""

import json
import logging
import pickle
import ssl
import subprocess
import sys
import traceback

import pytest
from fault_proxy import FaultProxy, Refusal
from support import documents, expected_ids, fails, free_port, upload

import tokbin
from tokbin import ConfigError, StorageError, TokbinError
from tokbin.errors import Code
from tokbin.storage import locate

SECRET = "hunter2"
EXPIRED = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": SECRET, "Expiration": "2001-01-01T00:00:00Z"}
ROLE = "role_arn = arn:aws:iam::123456789012:role/r\n"
SSO = "sso_account_id = 1\nsso_role_name = r\n"
PORTAL = "sso_start_url = http://127.0.0.1:1\nsso_region = us-east-1\n"
PROFILES = {
    "none": "",
    "half a key pair": "aws_access_key_id = a",
    "a program that fails": "credential_process = {python} -c \"exit('hunter2')\"",
    "a program that prints no JSON": "credential_process = echo hunter2",
    "a program that is absent": "credential_process = {folder}/absent",
    "renewed but expired": "credential_process = cat {folder}/expired.json",
    "no SSO login": SSO + PORTAL,
    "no SSO token": f"{SSO}sso_session = s\n[sso-session s]\n{PORTAL}",
    "no web identity": ROLE + "web_identity_token_file = {folder}/absent",
    "a role that is refused": ROLE + "source_profile = base\n"
    "[profile base]\naws_access_key_id = a\naws_secret_access_key = hunter2",
    "a damaged file": "hunter2",
}


def drop_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def refusal_of(cli, *arguments):
    document = cli("build", *arguments)
    assert SECRET not in json.dumps(document)
    assert "Traceback" not in json.dumps(document)
    return document["error"]


@pytest.mark.parametrize("profile", PROFILES)
def test_credentials_that_cannot_be_had(bucket, proxy, cli, data, tiny, tmp_path, monkeypatch, profile):
    (tmp_path / "expired.json").write_text(json.dumps(EXPIRED))
    (tmp_path / "config").write_text(
        "[default]\n" + PROFILES[profile].format(python=sys.executable, folder=tmp_path)
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    drop_keys(monkeypatch)
    proxy.script(Refusal(403, "AccessDenied"))
    error = refusal_of(cli, f"{bucket}/out", "--from", data, "--tokenizer", tiny)
    assert error["code"] == Code.ACCESS_DENIED
    assert "are missing or unusable" in error["what"]


@pytest.mark.parametrize(
    ("name", "value", "code", "fragment"),
    [
        ("PROFILE", "absent", Code.ACCESS_DENIED, "(absent) could not be found"),
        ("SESSION_TOKEN", f"{SECRET}\n", Code.ACCESS_DENIED, "line break"),
        ("ENDPOINT_URL", f"me:{SECRET}@127.0.0.1:1", Code.BAD_ARGUMENT, "127.0.0.1:1"),
        ("ENDPOINT_URL", "http://127.0.0.1:port", Code.BAD_ARGUMENT, "port"),
        ("ENDPOINT_URL", "ftp://127.0.0.1:1", Code.BAD_ARGUMENT, "ftp://127.0.0.1:1"),
        ("ENDPOINT_URL", f"http://me:a/@{SECRET}@127.0.0.1:CLOSED", Code.STORAGE_FAILED, "Could not connect"),
        ("REGION", "us east", Code.BAD_ARGUMENT, "us east"),
    ],
)
def test_a_bad_setting_is_named(bucket, proxy, cli, data, tiny, monkeypatch, name, value, code, fragment):
    proxy.script(Refusal(403, "AccessDenied"))
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "0.1")
    monkeypatch.setenv(f"AWS_{name}", value.replace("CLOSED", str(free_port())))
    error = refusal_of(cli, f"{bucket}/out", "--from", data, "--tokenizer", tiny)
    assert error["code"] == code
    assert fragment in error["why"]


def test_a_token_that_expires_during_a_build_stops_it_at_once(bucket, proxy, data, tiny):
    proxy.script(Refusal(400, "ExpiredToken", f"the token {SECRET} has expired"), r"^PUT .*\.bin")
    with fails(StorageError, Code.ACCESS_DENIED, "have expired") as caught:
        tokbin.build(f"{bucket}/out", data, tiny)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_keys(seaweedfs_bucket, cli, tiny, tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, SECRET)
    error = refusal_of(cli, tmp_path / "out", "--from", f"{seaweedfs_bucket}/in", "--tokenizer", tiny)
    assert "are wrong or have expired" in error["what"]


def test_a_missing_bucket(s3, data, tiny, tmp_path):
    for target, inputs in [("s3://absent/out", data), (tmp_path / "out", "s3://absent/in")]:
        with fails(StorageError, Code.NO_SUCH_BUCKET, "s3://absent/"):
            tokbin.build(target, inputs, tiny)
    with fails(StorageError, Code.NO_SUCH_BUCKET, "s3://absent/"):
        tokbin.read_source("s3://absent/out")


def test_without_keys_a_public_bucket_is_read_and_no_other(
    seaweedfs_bucket, data, texts, tiny, tmp_path, monkeypatch
):
    locate(seaweedfs_bucket).store.client.create_bucket(Bucket="public")
    for bucket in ("s3://public", seaweedfs_bucket):
        tokbin.build(f"{bucket}/out", upload(data, f"{bucket}/in"), tiny)
    drop_keys(monkeypatch)
    tokbin.build(tmp_path / "out", "s3://public/in", tiny)
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)
    assert tokbin.read_source("s3://public/out").doc(299).tolist() == expected_ids(tiny, texts)[299]
    with fails(StorageError, Code.ACCESS_DENIED, "credentials", "are missing"):
        tokbin.read_source(f"{seaweedfs_bucket}/out")
    with fails(StorageError, Code.ACCESS_DENIED, "credentials", "are missing"):
        tokbin.build("s3://public/other", data, tiny)


def test_a_public_bucket_that_denies_our_keys_is_read_unsigned(bucket, proxy, data, texts, tiny):
    root = locate("s3://open-data")
    root.store.client.create_bucket(Bucket=root.bucket)
    for path in data.rglob("*.*"):
        key = str(path.relative_to(data))
        root.store.client.put_object(Bucket=root.bucket, Key=key, Body=path.read_bytes(), ACL="public-read")
    proxy.script(lambda seen: "Authorization" in seen.headers and Refusal(403, "AccessDenied"), " /open-data")
    tokbin.build(f"{bucket}/out", root, tiny)
    assert proxy.injected == {"AccessDenied": 1}
    assert all("Authorization" in seen.headers for seen in proxy.seen if "/out" in seen.line)
    assert tokbin.read_source(f"{bucket}/out").n_docs == len(texts)


def test_no_secret_is_stored_logged_or_sent_to_workers(bucket, proxy, cli, data, tiny, monkeypatch, caplog):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url.replace("//", f"//me:{SECRET}@"))
    caplog.set_level(logging.INFO)
    proxy.script(Refusal(400, "BadDigest", SECRET), r"^PUT .*\.bin", times=1)
    document = cli("build", f"{bucket}/out", "--from", upload(data, f"{bucket}/in"), "--tokenizer", tiny)
    assert document["exit_code"] == 0
    root = locate(bucket)
    kept = [(root / entry.name).read() for entry in root.walk()]
    kept += [pickle.dumps(root), json.dumps(document).encode(), caplog.text.encode()]
    assert SECRET.encode() not in b"".join(kept)


@pytest.mark.parametrize(
    "form", ["s3://me:{}@b/k", "s3://me:a/{}@b/k", "ftp://me:{}@b/k", "https://b/k?Signature={}"]
)
def test_a_secret_in_an_address_is_refused_and_not_repeated(form):
    with fails(ConfigError, Code.BAD_ARGUMENT, "b/k") as caught:
        locate(form.format(SECRET))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("refusal", "fragment"),
    [
        (Refusal(403, "AccessDenied"), "is denied"),
        (Refusal(403, "InvalidObjectState"), "is archived"),
        (Refusal(403, "RequestTimeTooSkewed"), "clock"),
        (Refusal(400, "KMS.DisabledException"), "KMS key"),
        (Refusal(403, "AccessDenied", "is not authorized to perform: kms:Decrypt"), "KMS key"),
        (Refusal(400, "AuthorizationHeaderMalformed"), "another region"),
    ],
)
def test_what_cannot_heal_stops_a_build_at_once(bucket, proxy, data, tiny, tmp_path, refusal, fragment):
    upload(data, f"{bucket}/in")
    proxy.script(refusal, "^GET .*/a.jsonl")
    with pytest.raises(TokbinError, match=fragment) as caught:
        tokbin.build(tmp_path / "out", f"{bucket}/in/a.jsonl", tiny)
    assert "network" not in str(caught.value) and proxy.injected.total() == 2  # signed, and unsigned


def test_an_endpoint_that_has_never_answered_is_spoken_of_at_once(monkeypatch, caplog):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "1")
    with fails(StorageError, Code.STORAGE_FAILED, "Could not connect"):
        tokbin.read_source("s3://bucket/out")
    assert f"{endpoint}, which has not answered yet, so check its address" in caplog.text


def test_over_tls_a_certificate_is_checked_and_a_body_is_not_hashed(bucket, moto, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context, proxy = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), FaultProxy(moto, rate=0)
    context.load_cert_chain(certificate, key)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    with proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url.replace("http", "https"))
        with fails(ConfigError, Code.BAD_ARGUMENT, "certificate", "AWS_CA_BUNDLE"):
            locate(f"{bucket}/a").write(b"")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        locate(f"{bucket}/a").write(data := bytes(range(256)) * 40_000)
        puts = [seen for seen in proxy.seen if seen.line.startswith("PUT")]
        assert {seen.headers["X-Amz-Content-SHA256"] for seen in puts} == {"UNSIGNED-PAYLOAD"}
        assert locate(f"{bucket}/a").read() == data
