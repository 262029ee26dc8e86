"""Which of the user's code is found from a root, and what its hash depends on."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from own_code import write
from robustbench_rl import InputError
from robustbench_rl.spec.source_code import source_code

pytestmark = pytest.mark.usefixtures("project")
OTHERS = {"lone.py": "X = 1", "kit/__init__.py": "", "kit/a.py": "from . import b", "kit/b.py": "", "kit/c.py": ""}
KIT = {"kit", "kit.a", "kit.b", "kit.c"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os, numpy, gymnasium, robustbench_rl.kit, robustbench_rl_plugins.attacks, absent", set()),
        ("def later():\n    from lone import X", {"lone"}),
        ("from kit import a", {"kit", "kit.a", "kit.b"}),
        ("import kit.c as c", {"kit", "kit.c"}),
        ("def broken(:", set()),
    ],
)
def test_what_a_file_reaches(source, expected):
    write(OTHERS | {"start.py": source})
    assert {*source_code(["start:make"]).modules} == {"start", *expected}
    assert "start" not in sys.modules


def test_a_plugins_package_is_taken_whole_without_its_tests():
    write(OTHERS | {"kit/deep/d.py": "import lone", "kit/tests/test_a.py": "", "kit/.hidden/e.py": ""})
    assert {*source_code([], "kit.a").modules} == KIT | {"kit.deep.d", "lone"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6))
def test_it_finds_the_modules_that_python_imports(graph):
    write({f"node{i}.py": "".join(f"import node{j}\n" for j in edges) for i, edges in enumerate(graph)})
    found = {*source_code(["node0"]).modules}
    importlib.import_module("node0")
    assert found == {name for name in [*sys.modules] if name.startswith("node") and sys.modules.pop(name)}


@pytest.mark.slow
def test_the_hash_follows_the_contents_and_not_the_folder_or_line_endings():
    def hashed(folder, ending, value):
        write({f"{folder}/policy.py": f"import helper{ending}", f"{folder}/helper.py": f"X = {value}{ending}Y = 0"})
        return source_code([f"{folder}/policy.py:make"]).sha256

    assert hashed("one", "\n", 1) == hashed("else/where", "\r\n", 1) != hashed("two", "\n", 2)


@pytest.mark.parametrize(
    ("installer", "url", "own"),
    [
        ("pip", {"dir_info": {}}, True),
        ("uv", {"vcs_info": {}}, True),
        ("conda", {"dir_info": {}}, False),
        ("pip", None, False),
    ],
)
def test_an_installed_package_counts_only_if_it_came_from_a_folder(monkeypatch, installer, url, own):
    info = "site-packages/built-1.dist-info"
    write({"site-packages/built/__init__.py": "", f"{info}/INSTALLER": installer})
    write({f"{info}/RECORD": "built/__init__.py,,\n"} | ({f"{info}/direct_url.json": json.dumps(url)} if url else {}))
    monkeypatch.syspath_prepend("site-packages")
    assert bool(source_code(["built"]).sha256) == own


def test_two_scripts_whose_neighbours_share_a_name_are_refused(monkeypatch):
    write({"a/policy.py": "import net", "a/net.py": "X = 1", "b/policy.py": "import net", "b/net.py": "X = 2"})
    monkeypatch.syspath_prepend("a")
    with pytest.raises(InputError, match="already stands for"):
        source_code(["b/policy.py:make"])


def test_a_class_in_a_notebook_is_hashed_by_what_it_uses_and_no_torch_is_imported(monkeypatch):
    cells = """
import sys
from robustbench_rl.spec.source_code import source_code
def show(): print(source_code([Env]).sha256)
SCALE = 1
def pay(): return SCALE
class Env:
    def step(self): return pay()
show(); unrelated = 5; show(); SCALE = 2; show()
def pay(): return -SCALE
show()
assert "torch" not in sys.modules
"""
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"].partition(os.pathsep)[2])  # the toy plugins import torch
    hashes = subprocess.run([sys.executable, "-c", cells], capture_output=True, check=True).stdout.split()
    assert hashes[0] == hashes[1] and len({*hashes}) == 3 and not [*Path().glob("*.py")]
