from pathlib import Path

import pytest

from helpers import refusal

DEEP = {
    "lists": "attack = " + "[" * 5_000 + "]" * 5_000,
    "tables": "run = " + "{a = " * 5_000 + "1" + "}" * 5_000,
    "key": "a." * 400_000 + "a = 1",
    "heading": "[" + "'a' . " * 100_000 + "a]",
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deeply_nested_suite_is_refused(name):
    Path("suite.toml").write_text(DEEP[name])
    assert "nested too deeply" in refusal("run --suite suite.toml")
