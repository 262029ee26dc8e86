"""A broken plugin is reported with its package's name, and everything else keeps working."""

import sys

import pytest

from helpers import cli
from robustbench_rl.registry.discovery import installed

HEADER = "from robustbench_rl.plugin import *\n@hookimpl\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        info = tmp_path / "site" / "a_stranger-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: a-stranger\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[robustbench_rl]\ncql = stranger\n")  # a name that is ours too
        (info.parent / "stranger.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        installed.cache_clear()

    yield install
    sys.modules.pop("stranger", None)
    installed.cache_clear()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(3)", "could not be loaded"),
        ("def register_defenses(): return []", "no function marked with @hookimpl"),
        (HEADER + "def register_defences(): return []", "Did you mean 'register_defenses'"),
        (HEADER + "def register_defenses(): return 1 / 0", "ZeroDivisionError"),
        (HEADER + "def register_agents(): return [DefensePlugin(name='x')]", "not AgentPlugin"),
        (HEADER + "def register_defenses(): return [DefensePlugin(name='My Filter')]", "lower-case"),
        (HEADER + "def register_defenses(): return [DefensePlugin(name='ema')]", "'robustbench-rl' has taken"),
    ],
)
def test_a_broken_plugin_is_reported(install, source, message):
    install(source)
    for line in ("list", "run --agent homing --defense ema:alpha=0.3 --attack none --jobs 1"):
        result = cli(line)
        assert result.exit_code == 0 and "ema" in result.stdout
        (warning,) = [text for text in result.stderr.splitlines() if text.startswith("Warning")]
        assert "a-stranger" in warning and message in warning
