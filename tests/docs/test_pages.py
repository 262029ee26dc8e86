"""The generated parts of the docs are current and true, and every link leads somewhere."""

import importlib
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest

from helpers import ROOT, cli_json

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
METHODS = ROOT / "docs/methods"


@pytest.fixture
def generators(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    modules = ("pages", "published", "training")
    return SimpleNamespace(**{name: importlib.import_module(f"generators.{name}") for name in modules})


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


def test_no_page_is_stale_or_missing(generators):
    stale = [str(path.relative_to(ROOT)) for path, _ in generators.pages.outdated()]
    assert not stale, "run python docs/tables.py"


def test_a_refresh_finds_and_mends_each_kind_of_drift(generators, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    folder = tmp_path / "docs/methods"
    before = {path for path, _ in generators.pages.outdated(tmp_path)}
    for path, old, new in [(folder / "ema.md", "| `alpha` | ", "| `alpha` | 1"), (tmp_path / "README.md", "±", "+")]:
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    (folder / "rs.md").unlink()
    shutil.copy(folder / "curves/cql.svg", folder / "curves/bcq.svg")
    shutil.copy(folder / "curves/cql.svg", folder / "curves/gone.svg")

    mended = {path.name: text for path, text in generators.pages.outdated(tmp_path) if path not in before}
    assert mended.keys() == {"ema.md", "README.md", "rs.md", "bcq.svg", "gone.svg"}
    assert mended["ema.md"] == (METHODS / "ema.md").read_text(encoding="utf-8")
    assert "arXiv:2003.08938" in mended["rs.md"] and "| `eps` | required |" in mended["rs.md"]
    assert "hopper-medium-replay" in mended["bcq.svg"] and mended["gone.svg"] is None


def test_an_attacks_card_counts_for_the_attack_and_not_for_its_victim(generators, monkeypatch):
    victim = next(card for card in generators.published.cards() if card.agent == "cql" and not card.attack)
    learned = {"validations": {5: 900.0, 10: 400.0}, "selected_step": 10, "validation_return": 400.0}
    card = victim.model_copy(
        update={"defense": "none", "attack": "auto:eps=0.1", "winner": "offset:eps=0.1", **learned}
    )
    monkeypatch.setattr(generators.training, "cards", lambda: [victim, card])
    plugins = {plugin.name: plugin for plugin in generators.published.bundled("agent", "attack")}
    assert generators.training.cards_of(plugins["cql"]) == [victim]
    ((_, _, series),) = generators.training.panels(plugins["offset"])
    assert series == {"auto:eps=0.1": [[[(5, 900), (10, 400)], [10, 400]]]}
    assert "won by `offset:eps=0.1`" in "".join(generators.training.section(plugins["auto"]))


def test_each_methods_command_repeats_published_results():
    texts = [page.read_text(encoding="utf-8").partition("## Results")[2] for page in METHODS.glob("*.md")]
    commands = [line for text in texts for line in re.findall(r"(?m)^robustbench-rl (run .*)", text)]
    assert len(commands) > 15
    for line in commands:
        cells = cli_json(f"{line} --dry-run --out {shlex.quote(str(ROOT / 'leaderboards'))}")
        assert {cell["action"] for cell in cells} - {"skip"} == {"reuse"}, line


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.relative_to(ROOT)}: {target}")
    assert not broken
