"""Apart from the other faults, since every build uses a Ray that is running."""

from support import upload

import tokbin
from tokbin.errors import Code


def test_a_ray_worker_waits_as_long_as_its_driver_says_and_tells_it(
    local_ray, bucket, proxy, data, tiny, monkeypatch, caplog
):
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "60")  # the worker's own environment has 6

    def outage(_):
        proxy.script("5xx", r"\.bin", seconds=6.5)

    proxy.script(outage, "^GET .*a.jsonl", times=1)
    result = tokbin.build(f"{bucket}/out", upload(data, f"{bucket}/in"), tiny, workers=1, stall_seconds=4)
    assert Code.UNIT_RETRIED not in [issue.code for issue in result.issues]
    assert f"waiting for S3 at {proxy.url}: the store answered InternalError" in caplog.text
