import os
from contextlib import suppress

import pytest
from fault_proxy import FaultProxy

BUCKETS = {"moto": "bucket", "seaweedfs": "seaweedfs_bucket"}


@pytest.fixture(params=BUCKETS)
def s3(request):
    """An empty bucket's address, on each server."""
    return request.getfixturevalue(BUCKETS[request.param])


@pytest.fixture(params=["disk", *BUCKETS])
def anywhere(request, tmp_path):
    return (
        str(tmp_path / "store")
        if request.param == "disk"
        else request.getfixturevalue(BUCKETS[request.param])
    )


@pytest.fixture
def proxy(request, monkeypatch):
    """Stands before the test's server, and spoils nothing until told to."""
    request.getfixturevalue("s3" if "s3" in request.fixturenames else "bucket")
    with FaultProxy(os.environ["AWS_ENDPOINT_URL"], rate=0) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(scope="session", autouse=True)
def early_seaweedfs(request):
    """It takes no data for its first 15 seconds, so it starts first and its tests come last."""
    with suppress(pytest.skip.Exception):
        request.getfixturevalue("seaweedfs")


def pytest_collection_modifyitems(items):
    ours = [n for n, item in enumerate(items) if "early_seaweedfs" in item.fixturenames]
    in_order = sorted(
        (items[n] for n in ours),
        key=lambda item: "[seaweedfs" in item.name or "seaweedfs" in item.fixturenames,
    )
    for n, item in zip(ours, in_order, strict=True):
        items[n] = item
