import os
import subprocess
import sys

import pytest
from support import TOKBIN

from tokbin.cli import make_app


@pytest.mark.parametrize("name", [command.name for command in make_app().registered_commands])
def test_each_command_has_examples_and_fails_cleanly_on_a_wrong_path(name, tmp_path, printed, cli):
    assert f"  tokbin {name}" in printed(name, "--help").partition("Examples:")[2]
    document = cli(name, tmp_path / "absent", "--no-color", "--strict")
    assert document["exit_code"] in (1, 2) and document["error"]["code"] != "TB-107"


def test_shell_completion():
    asking = {"_TOKBIN_COMPLETE": "complete_bash", "COMP_WORDS": "tokbin ver", "COMP_CWORD": "1"}
    assert subprocess.check_output(TOKBIN, env=os.environ | asking, text=True).split() == ["verify"]


def modules_loaded_by(*arguments):
    script = "import sys, tokbin.cli; assert tokbin.cli.run(sys.argv[1:]) == 0; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())


def test_the_quick_commands_import_nothing_heavy(corpus, tmp_path):
    for arguments in (["--help"], ["ls", corpus], ["verify", corpus], ["unpack", corpus, "--into", tmp_path]):
        loaded = modules_loaded_by(*arguments)
        assert "typer" in loaded and not loaded & {"rich", "boto3", "ray", "pyarrow", "tokenizers"}
        assert "numpy" not in loaded or arguments[0] in ("verify", "unpack")  # which check the index files


def test_a_command_imports_no_other():
    loaded = modules_loaded_by("tokenizer", "encode", "--help")
    commands = {name for name in loaded if name.startswith("tokbin.cli.commands.")}
    assert commands == {"tokbin.cli.commands.tokenizer", "tokbin.cli.commands.tokenizer.encode"}


def test_a_misspelt_command_is_met_with_the_nearest(cli):
    assert "Did you mean 'build'" in cli("biuld")["error"]["why"]
    assert "Did you mean 'check'" in cli("tokenizer", "chek")["error"]["why"]
