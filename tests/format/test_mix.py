import pytest
from support import fails

from tokbin import ConfigError, Mixture
from tokbin.errors import Code


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"web": 3,\r\n "code": 1}\r\n'.encode(),
        b'{"web": "3", "code": " 1.0"}',
        '{"web": 3, "code": 1}'.encode("utf-16"),
    ],
)
def test_a_hand_edited_file(own_corpus, content):
    (own_corpus / "mix.json").write_bytes(content)
    assert Mixture.from_config(own_corpus).weights == (0.75, 0.25)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('{"web": -1, "code": 2}', "'web' is -1"),
        ('{"web": 1, "code": NaN}', "'code' is nan"),
        ('{"web": "0,7"}', "'web' is '0,7'"),
        ('{"web": true}', "'web' is True"),
        ('{"web": 0, "code": 0}', "web, code add up to 0"),
        ('{"web": 1, "web": 2}', "'web' is named twice"),
        ('{"web": 1,}', "line 1"),
        ('["web"]', "must map"),
    ],
)
def test_bad_weights_are_named(own_corpus, content, named):
    (own_corpus / "mix.json").write_text(content)
    with fails(ConfigError, Code.BAD_MIX, named, "mix.json"):
        Mixture.from_config(own_corpus)
