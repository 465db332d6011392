from support import upload

import tokbin
from tokbin import Loader, Mixture


def test_s3_gives_the_same_batches_and_blocks_make_reads_large(corpus, mix, bucket):
    remote = Mixture.from_config(upload(corpus, f"{bucket}/corpus"))
    assert remote.sources[0].doc(7).tolist() == mix.sources[0].doc(7).tolist()
    requests = []
    tokbin.storage.locate(bucket).store.client.meta.events.register(
        "before-call.s3.GetObject", lambda params, **_: requests.append(params["url_path"])
    )
    options = {"total_steps": 100, "shuffle_block": 8}
    for near, far in zip(Loader(mix, 32, 8, **options), Loader(remote, 32, 8, **options), strict=True):
        assert (near.tokens == far.tokens).all()
    assert len(requests) < 800 / 4
    assert far.cu_seqlens.tolist() == near.cu_seqlens.tolist()
