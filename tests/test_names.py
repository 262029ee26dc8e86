import ast

from helpers import ROOT
from robustbench_rl.grouping import grouped


def test_no_two_classes_share_a_name():
    files = [*(ROOT / "robustbench_rl").rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]
    classes = [
        (node.name, path.name)
        for path in files
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    ]
    assert len(classes) > 100
    assert [found for found in grouped(classes, lambda pair: pair[0]).values() if len(found) > 1] == []
