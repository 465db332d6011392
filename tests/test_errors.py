import pickle
import re

from support import ROOT

from tokbin import DependencyError
from tokbin.errors import Code


def test_the_docs_list_each_code_and_no_other():
    listed = re.findall(r"^\| (TB-\d+) \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    assert listed == sorted(code.value for code in Code.__members__.values())


def test_an_error_survives_the_trip_from_a_worker():
    error = pickle.loads(pickle.dumps(DependencyError(Code.MISSING_DEPENDENCY, "what", "why", "fix")))
    assert (type(error), str(error)) == (DependencyError, "TB-104: what\n  why: why\n  fix: fix")
