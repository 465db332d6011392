import pytest
from support import write_jsonl

from tests.vocab.trainings import stored_counts
from tokbin import train_tokenizer
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings
from tokbin.vocab.plan import CountPlan, parse_sample


@pytest.mark.parametrize(("name", "unit_size"), [("a.jsonl", None), ("a.jsonl", "1K"), ("a.jsonl.gz", None)])
def test_a_sample_is_spread_over_the_input_and_the_same_each_time(tmp_path, name, unit_size):
    words = ["first", "second", "third", "fourth"]
    path = write_jsonl(tmp_path / name, [word for word in words for _ in range(1000)])
    options = {"sample": 0.1, "unit_size": unit_size}
    one, three = (train_tokenizer(tmp_path / str(n), path, 260, workers=n, **options) for n in (1, 3))
    counts = stored_counts(one.checkpoint)
    assert counts == stored_counts(three.checkpoint)
    assert all(70 <= counts[word] <= 130 for word in words) and 380 <= counts.total() <= 420


def test_a_sample_of_a_large_input_reads_little_more_than_itself():
    listed = [InputFile(0, f"{n}.jsonl.gz", (1 + n % 2) << 28, "1") for n in range(4000)]
    plan = CountPlan.of(["/data"], listed, Settings(), "gpt2", parse_sample("150G"))
    assert 150 << 30 <= plan.n_bytes_read < 180 << 30
    assert len({unit.first_file // 100 for unit in plan.units}) == 40
    assert 0.4 < sum(unit.first_file % 2 for unit in plan.units) / len(plan.units) < 0.6
    assert CountPlan.of(["/data"], listed, Settings(), "gpt2", parse_sample("1")).sample is None
