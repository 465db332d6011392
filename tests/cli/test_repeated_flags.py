import pytest
from support import write_jsonl


@pytest.mark.parametrize(
    "words",
    [
        "build out --from in --field question --field=answer",
        "export web out --format olmo --shuffle 1 --shuffle 2",
        "tokenizer train out --from in --vocab-size 300 --vocab-size 400",
    ],
)
def test_two_values_for_a_flag_that_chooses_the_data_are_refused(cli, words):
    document = cli(*words.split())
    assert document["exit_code"] == 2
    assert "takes one value" in document["error"]["why"]


def test_the_same_value_may_be_repeated_and_a_tuning_flag_overridden(cli, tmp_path, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", ["One."])
    flags = "--field text --field text --valid 0.1 --valid .1 --workers 0 --workers 1"
    assert (
        cli("build", tmp_path / "web", "--from", path, "--tokenizer", tiny, *flags.split())["exit_code"] == 0
    )
