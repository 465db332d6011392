def test_doctor(cli):
    result = cli("doctor")["result"]
    assert (result["packages"]["tokenizers"], result["missing_extras"]) == ("0.23.3", {})


def test_doctor_names_the_path_in_use_and_refuses_an_unknown_one(cli, monkeypatch):
    monkeypatch.setenv("TOKBIN_KERNEL", "portable")
    assert cli("doctor")["result"]["kernel"] == "portable"
    monkeypatch.setenv("TOKBIN_KERNEL", "protable")
    assert "TOKBIN_KERNEL cannot be 'protable'" in cli("doctor")["error"]["what"]
