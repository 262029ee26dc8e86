"""The generated parts of the docs are current and true, and every link leads somewhere."""

import importlib
import re
import shutil

import pytest

from helpers import ROOT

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
    for name, old, new in [("ema.md", "| `alpha` | ", "| `alpha` | 1"), ("README.md", "| [`bc`]", "| [`gone`]")]:
        (folder / name).write_text((folder / name).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    (folder / "rs.md").unlink()

    mended = {path.name: text for path, text in pages.outdated(tmp_path) if path not in before}
    assert mended.keys() == {"ema.md", "README.md", "rs.md"}
    assert all(mended[name] == (METHODS / name).read_text(encoding="utf-8") for name in ("ema.md", "README.md"))
    assert "arXiv:2003.08938" in mended["rs.md"] and "| `eps` | required |" in mended["rs.md"]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}")
    assert not broken
