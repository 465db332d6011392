import random
import threading
from functools import partial

import pytest
from support import documents, expected_ids, upload, write_jsonl

import tokbin
from tokbin.storage import concurrently, locate
from tokbin.storage.s3 import list_objects

ODD_NAMES = ["a b", "a+b", "a%20b", "a&b=c?d#e", "naïve", "雨の日 +/🙂"]


def test_odd_keys_are_listed_read_and_written(s3, tiny, tmp_path):
    for name in ODD_NAMES:
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [name])
    tokbin.build(f"{s3}/é +out", upload(tmp_path / "in", f"{s3}/ü +in"), tiny)
    assert documents(f"{s3}/é +out") == expected_ids(tiny, sorted(ODD_NAMES))
    assert locate(s3).folders() == ["é +out", "ü +in"]


def test_a_listing_past_a_thousand_keys_is_whole(s3, tiny, tmp_path):
    names = [f"a é+/{n:04}.jsonl" for n in range(1005)] + ["a é+-.jsonl", "b/c/d.jsonl", "z.jsonl"]
    root = locate(f"{s3}/in")
    concurrently(lambda name: (root / name).write(f'{{"text": "{name}"}}'.encode()), names, 4)
    assert sorted(entry.name for entry in root.walk()) == sorted(names)
    tokbin.build(tmp_path / "out", root, tiny, pattern="[1dz]*.jsonl")
    assert documents(tmp_path / "out") == expected_ids(tiny, names[1000:1005] + names[-2:])


def test_a_small_listing_is_one_request(bucket, proxy, data):
    upload(data, bucket)
    proxy.seen.clear()
    assert len(list(locate(bucket).walk())) == 4
    assert len(proxy.seen) == 1


@pytest.mark.parametrize("most_slashes", [None, 0, 1, 2])
def test_any_tree_is_listed_once(bucket, most_slashes):
    rng = random.Random(0)
    parts = ["a", "a-", "a0", "b c", ""]
    keys = {
        "/".join(rng.choices(parts, k=rng.randint(1, 4))) + rng.choice(["x", "y", "x/"]) for _ in range(50)
    }
    keys = {"k" + key for key in keys}
    client, name = locate(bucket).store.client, locate(bucket).bucket
    for key in keys:
        client.put_object(Bucket=name, Key=key)
    found = list_objects(partial(client.list_objects_v2, Bucket=name, MaxKeys=4), "k", most_slashes)
    wanted = [
        key for key in keys if key[-1] != "/" and (most_slashes is None or key.count("/") <= most_slashes)
    ]
    assert sorted(item["Key"] for item in found) == sorted(wanted)


def test_big_folders_are_listed_at_once_and_tiny_ones_by_the_page(bucket, proxy):
    root = locate(bucket)
    call = partial(root.store.client.list_objects_v2, Bucket=root.bucket, MaxKeys=20)
    for n in range(30):
        (root / f"big/{n % 3}/{n}").write(b"")
        (root / f"tiny/{n}/file").write(b"")
    all_asked = threading.Barrier(3, timeout=60)
    proxy.script(lambda _: all_asked.wait() and None, r"prefix=big%2F\d", times=3)
    assert len(list(list_objects(call, "big/", None))) == 30
    assert proxy.rules[0].times == 0
    assert not all_asked.broken
    proxy.seen.clear()
    assert len(list(list_objects(call, "tiny/", None))) == 30
    assert len(proxy.seen) == 2
