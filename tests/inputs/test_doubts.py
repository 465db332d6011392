import pytest


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["train/data-0.arrow", "test/data-0.arrow"], 1),
        (["c4-train.00000-of-01024.json.gz", "c4-validation.00000-of-00008.json.gz", "dev.json"], 2),
        (["test/a.txt", "b.txt"], 0),
        (["train-1.txt", "the-test-of-time.txt", "contest.txt"], 0),
    ],
)
def test_held_out_files_beside_training_files_give_a_warning(listed, names, count):
    issues = listed(dict.fromkeys(names, b"x")).issues
    assert sum(issue.count for issue in issues if issue.level == "warning") == count
