from support import flip_a_bit, upload

import tokbin


def test_a_flipped_bit_in_any_file_gives_exit_3_and_its_name(full_source, cli):
    files = [path for path in full_source.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".bin", ".ends", ".ids", ".origins", ".jsonl"}
    assert cli("verify", full_source)["result"]["n_files"] == len(files)
    for seed, path in enumerate(files):
        whole = path.read_bytes()
        flip_a_bit(path, seed)
        document = cli("verify", full_source.parent)
        assert (document["exit_code"], document["result"]["ok"]) == (3, False)
        assert str(path) in document["error"]["what"]
        path.write_bytes(whole)


def test_one_run_names_all_damage_also_on_s3(full_source, bucket):
    first, second = sorted(full_source.glob("*/train-*.bin"))[:2]
    flip_a_bit(first)
    second.unlink()
    (full_source.parent / "mix.json").write_text('{"web": 1, "absent": 1}')
    report = tokbin.verify_source(upload(full_source.parent, bucket))
    assert [problem.file.rpartition("/")[2] for problem in report.problems] == [
        "absent",
        first.name,
        second.name,
    ]
