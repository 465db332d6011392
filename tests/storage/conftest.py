import os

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
