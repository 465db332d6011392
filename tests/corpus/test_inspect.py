import pytest
from support import documents, stop_partway, write_bytes

import tokbin


def test_ls_gives_each_state(own_corpus, data, tiny, cli):
    stop_partway(own_corpus / "half", data, tiny, unit_size="8K")
    write_bytes(own_corpus / "old/meta.json", b'{"schema_version": 1}')
    write_bytes(own_corpus / "future/meta.json", b'{"schema_version": 9}')
    assert cli("ls", own_corpus)["exit_code"] == 0
    min(own_corpus.glob("books/*/*.bin")).unlink()
    document = cli("ls", own_corpus)
    states = {source["name"]: source["state"] for source in document["result"]["sources"]}
    assert states == {
        "books": "corrupt",
        "code": "complete",
        "future": "unsupported",
        "half": "partial",
        "old": "outdated",
        "web": "complete",
    }
    assert document["exit_code"] == 3


def test_info(own_corpus, cli, printed):
    lengths = [len(ids) for ids in documents(own_corpus / "code")]
    info = cli("info", own_corpus / "code")["result"]
    [split] = info["splits"]
    assert (info["n_items"], info["n_docs"], info["n_bytes"]) == (sum(lengths), 150, 2 * sum(lengths))
    assert split["lengths"] == [
        sum(n.bit_length() == bits for n in lengths) for bits in range(max(lengths).bit_length() + 1)
    ]
    assert split["bytes_per_token"] == split["n_text_bytes"] / sum(lengths)
    (own_corpus / "mix.json").write_text('{"web": 1, "books": 9}')
    text = printed("info", own_corpus)
    assert all(
        part in text
        for part in [
            "EOS '<|endoftext|>' (0)",
            "90.00%",
            "repeats 'books'",
            "'code' is not in the mix",
            "###",
        ]
    )
    (own_corpus / "mix.json").write_text('{"wbe": 1}')
    assert (cli("info", own_corpus)["exit_code"], cli("info", own_corpus, "--strict")["exit_code"]) == (0, 1)


def test_status_of_a_running_and_then_stopped_build(anywhere, data, tiny, cli, printed):
    seen = []

    def look(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes > event.total_bytes / 2:
            seen.append(cli("status", anywhere)["result"]["unfinished"][0])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tokbin.build(anywhere, data, tiny, unit_size="4K", workers=1, observer=look)
    assert seen[0]["is_running"] and 0 < seen[0]["units_done"] < seen[0]["n_units"]
    assert "stopped build" in printed("status", anywhere) and "--resume" in printed("status", anywhere)
