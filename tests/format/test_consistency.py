"""Sources whose numbers are wrong under valid hashes, as a faulty tool would leave them."""

import json
import random
import shutil
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from support import fails, write_jsonl

import tokbin
from tokbin.errors import Code, IntegrityError, TokbinError
from tokbin.format import records
from tokbin.format.meta import seal

ABSURD = [-1, -(2**63), 2**62, 2**63 - 1]
PAST_INT64 = [2**64, 10**400]


def reseal(source):
    meta = json.loads((source / "meta.json").read_bytes())
    for build in meta["builds"]:
        folder = source / build["name"]
        build["plan_sha256"] = records.sha256((folder / "plan.json").read_bytes())
        for number, shard in enumerate(build["shards"]):
            manifest = json.loads((folder / f"{shard}.json").read_bytes())
            for name, file in manifest["files"].items():
                file[1] = records.sha256((folder / name).read_bytes())
            (folder / f"{shard}.json").write_bytes(data := records.dump(manifest))
            build["manifest_sha256"][number] = records.sha256(data)
    del meta["sha256"]
    (source / "meta.json").write_bytes(seal(records.dump(meta)))


def numbers_in(value, keys=()):
    if type(value) is int and keys != ("schema_version",):
        yield keys
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from numbers_in(value[key], (*keys, key))


def mutate(path, rng, absurd):
    """Changes one number, and says which."""

    def other(number, more=()):
        return rng.choice([*ABSURD, *more] if absurd else [number + 1, number - 1, number + 2**40])

    if path.suffix != ".json":
        numbers = np.fromfile(path, "<i8")
        at = rng.randrange(len(numbers))
        numbers[at] = other(int(numbers[at]))
        numbers.tofile(path)
        return path.name, at, numbers[at]
    record = json.loads(path.read_bytes())
    *keys, last = rng.choice(list(numbers_in(record)))
    holder = reduce(getitem, keys, record)
    holder[last] = other(holder[last], PAST_INT64)
    path.write_bytes(records.dump(record))
    return path.name, *keys, last, holder[last]


def answers(source, out):
    """What each reader gives, or None where it refuses."""

    def opened(**options):
        return tokbin.read_source(source, **options)

    def batches():
        loader = tokbin.Loader(opened(), block_size=32, batch_size=8)
        batch = next(iter(loader))
        return batch.tokens.tolist(), batch.cu_seqlens.tolist(), batch.origins(0)

    def exported(layout, shuffle):
        result = tokbin.export_source(source, out / layout, layout, shuffle=shuffle)
        return [(out / layout / name).read_bytes() for name in result.files]

    def info():
        found = tokbin.inspect_source(source, details=True)
        return None if found.state == "corrupt" else (found.n_items, found.n_docs, found.n_skipped)

    def shown():
        train = opened()
        return tokbin.show_documents(train, range(train.n_docs), decode=False)

    readers = {
        "tokens": lambda: bytes(opened(mmap=False)[:]),
        "ends": lambda: list(opened().docs_in(0, len(opened()))[1]),
        "show": shown,
        "skips": lambda: list(tokbin.skipped_records(source)),
        "info": info,
        "loader": batches,
        "megatron": lambda: exported("megatron", None),
        "datatrove": lambda: exported("datatrove", 0),
        "pack": lambda: bool(tokbin.pack_source(source, out, tar=True)),
        "unpack": lambda: bool(tokbin.unpack_pack(source, out / "copy")),
    }
    found = {}
    for name, read in readers.items():
        try:
            found[name] = read()
        except TokbinError as error:
            assert error.code not in (Code.INTERNAL, Code.UNITS_FAILED)
            found[name] = None
    shutil.rmtree(out, ignore_errors=True)
    return found


@pytest.fixture
def source(tmp_path, texts, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", [text[:150] for text in texts[:24]])
    path.write_bytes(path.read_bytes() + b"broken\n")
    options = {"valid": 0.3, "id_field": "id", "unit_size": "2K", "max_skipped": 0.5}
    tokbin.build(tmp_path / "web", path, tiny, **options)
    return tmp_path / "web"


@pytest.mark.parametrize("pattern", ["meta.json", "*/plan.json", "*/0*.json", "*/*.ends", "*/*.origins"])
def test_a_wrong_number_gives_the_right_answer_or_an_error(source, tmp_path, pattern):
    rng, whole = random.Random(pattern), {p: p.read_bytes() for p in source.rglob("*") if p.is_file()}
    right = answers(source, tmp_path / "out")
    assert None not in right.values()
    for trial in range(10):
        absurd, path = trial % 2, rng.choice(sorted(source.glob(pattern)))
        change = mutate(path, rng, absurd)
        reseal(source)
        found, is_whole = answers(source, tmp_path / "out"), tokbin.verify_source(source).ok
        assert is_whole == bool(found["pack"]) == bool(found["unpack"]), change
        wrong = [name for name in right if found[name] not in (right[name], None)]
        # A reader does not read all that verify does, so a number that is only a little off may pass it.
        assert not (absurd and wrong), change
        if pattern in ("meta.json", "*/plan.json") or (absurd and path.suffix != ".json"):
            assert not is_whole, change
        for each, data in whole.items():
            each.write_bytes(data)


@pytest.mark.parametrize(
    "change", ["shards swapped", "last shard lost", "builds swapped", "first build lost"]
)
def test_verify_sees_whole_shards_and_builds_out_of_place(source, tmp_path, change):
    tokbin.build(source, write_jsonl(tmp_path / "b.jsonl", ["More."]), append=True)
    assert tokbin.verify_source(source).ok
    meta = json.loads((source / "meta.json").read_bytes())
    build = meta["builds"][0]
    columns = [build["shards"], build["manifest_sha256"], build["places_before"]]
    for split in build["splits"].values():
        del split["crcs"]
        columns += split.values()
    for column in columns if "shard" in change else [meta["builds"]]:
        if "swapped" in change:
            column.reverse()
        else:
            column.pop(0 if "first" in change else -1)
    (source / "meta.json").write_bytes(records.dump(meta))
    reseal(source)
    with fails(IntegrityError, Code.DAMAGED_FILE, "meta.json", "disagree", "a good copy"):
        tokbin.verify_source(source).raise_if_damaged()
