"""The generated parts of the docs are current, and the links, commands and names in the rest lead somewhere."""

import importlib
import inspect
import re
import shutil

import pytest

from helpers import ROOT, cli_json
from robustbench_rl import kit, plugin

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
METHODS = ROOT / "docs/methods"


@pytest.fixture
def pages(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    return importlib.import_module("generators.pages")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


def test_no_page_is_stale_or_missing(pages):
    stale = [str(path.relative_to(ROOT)) for path, _ in pages.outdated()]
    assert not stale, "run python docs/tables.py"


def test_a_refresh_finds_and_mends_each_kind_of_drift(pages, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    folder, before = tmp_path / "docs/methods", dict(pages.outdated(tmp_path))
    for name, old, new in [("ema.md", "| `alpha=", "| `alpha=1"), ("README.md", "| [`bc`]", "| [`gone`]")]:
        (folder / name).write_text((folder / name).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    (folder / "rs.md").unlink()

    mended = {path.name: text for path, text in pages.outdated(tmp_path) if path not in before}
    assert mended.keys() == {"ema.md", "README.md", "rs.md"}
    assert all(mended[name] == (METHODS / name).read_text(encoding="utf-8") for name in ("ema.md", "README.md"))
    assert "arXiv:2003.08938" in mended["rs.md"] and "`eps` (required)" in mended["rs.md"]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}")
    assert not broken


def test_the_commands_on_the_methods_pages_can_run():
    lines = [
        line
        for page in METHODS.glob("*.md")
        for line in re.findall(r"(?m)^robustbench-rl ((?:run|certify) [^#\n]*)", page.read_text(encoding="utf-8"))
    ]
    assert len(lines) > 40
    for line in lines:
        assert "skip" not in {cell["action"] for cell in cli_json(f"{line} --dry-run")}, line


def test_the_plugin_reference_names_only_parts_that_exist():
    rows = re.findall(r"(?m)^\| \[`(\w+)\.(\w+)`\]\((\S+)\).*? \| (.*) \|$", prose(ROOT / "docs/plugins.md"))
    assert len(rows) > 20
    for package, name, source, parts in rows:
        found = getattr({"kit": kit, "plugin": plugin}[package], name)
        assert (ROOT / "docs" / source).samefile(inspect.getfile(found)), name
        known = {*dir(found), *(part for base in found.__mro__ for part in inspect.get_annotations(base))}
        assert set(re.findall(r"`([a-z_]+)`", parts)) <= known, name
