"""The first screen's chart and advice, and the page that `report` writes, for results with known answers."""

import re
from pathlib import Path

from helpers import cli
from made_up import ENSEMBLE, HOSTILE, board_of, certificate, entry, result, stored
from robustbench_rl.board import advice, sweeps
from robustbench_rl.board.ranking import ranking
from robustbench_rl.store.schema import AttackerUsed

LADDER = {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2, "auto:eps=0.4": 0.4}
ABOUT = {"tracks": {"noise": [], "ladder": LADDER, "radii": [0.1, 0.4], "episodes": 20}, "min_return": 0}


def climbed(agent, defense, *means, data=None, seed=0, **fields):
    weights = {"agent": agent, "defense": None, "sha256": f"{agent}{seed}", "seed": seed, "steps": 1, "budget": {}}
    about = ABOUT | {"weights": [weights | {"data": data and {"id": data}, "command": ""}]}
    return [
        result(agent, attack, [mean] * 200, defense=defense, provenance=about, training_seed=seed, **fields)
        for attack, mean in zip(["none", *LADDER], (100, *means), strict=False)
        if mean is not None
    ]


def field():
    return [
        *climbed("on", "none", 30, 20, 10),
        *climbed("on", "armour", 95, 90, 20),
        *climbed("on", "plate", 95, 89, 20),
        *climbed("off", "none", 12, 11, 10, data="d"),
        *climbed("off", "dream", 70, 30, 10, data="d"),
        *climbed("off", "common", 20, 15, 10, data="d"),
        *climbed("other", "common", 40, 15, 10, data="d"),
        *climbed("other", "none", 11, 11, 10, data="d"),
    ]


def test_the_chart_has_the_best_of_each_kind_the_commonest_defense_and_no_defense():
    figure = advice.figure(ranking(board_of(field()), "adversary"))
    assert [each.legend for each in figure.series] == [
        "on + armour (simulator)",
        "off + dream (data alone)",
        "on, undefended (simulator)",
        "off + common (data alone)",
        "off, undefended (data alone)",
    ]
    assert len({colour for colour, _ in figure.styles()}) == 5


def test_each_piece_of_advice_has_its_budget_and_its_ties():
    proved = certificate("p", [100] * 500, defense="blur", provenance=ABOUT)
    simulator, data, proof = advice.advice([board_of(field(), [proved])])
    assert [each.choice for each in (simulator, data, proof)] == ["try armour", "try dream", "try blur"]
    assert "scores 90.0 when the ℓ₂ budget per episode is 0.2, against 20.0 undefended" in simulator.evidence
    assert "breaks between 0.2 and 0.4. It ties with on + plate. That is from 1 training seed" in simulator.evidence
    assert "scores 70.0 when the ℓ₂ budget per episode is 0.1, against 12.0 undefended" in data.evidence
    assert "ties" not in data.evidence and "certified mean return" in proof.evidence and "at 0.4" in proof.evidence
    assert data.command == "robustbench-rl run --task toy --agent off --defense dream --track adversary"


def test_advice_names_another_task_on_which_its_method_breaks_sooner():
    other = climbed("on", "armour", 99, 99, 99, task="b") + climbed("off", "dream", 20, 10, 5, data="d", task="b")
    simulator, data, _ = advice.advice([board_of(field()), board_of(other)])
    assert data.evidence.endswith("On b, it has broken by 0.1.") and "On b" not in simulator.evidence


def test_nothing_is_advised_that_fails_to_beat_a_blind_agent_or_no_defense():
    blind = entry("random", [60] * 200, provenance=ABOUT | {"blind": True})
    assert [each.choice for each in advice.advice([board_of(field(), blind)])] == ["try armour", "", ""]
    worse = climbed("on", "none", 90, 90, 90) + climbed("on", "armour", 50, 50, 50)
    assert next(advice.advice([board_of(worse)])).choice == "no defense leads"


def test_an_entry_that_met_only_an_earlier_search_says_so():
    def searched(runs, revision):
        clean, *rest = runs
        changes = {"revisions": clean.revisions | {"attack": revision}}
        return [clean, *(run.noting(attacker=AttackerUsed(**ENSEMBLE)).updated(**changes) for run in rest)]

    runs = searched(climbed("on", "armour", 95, 90, 20), 1) + searched(climbed("on", "plate", 50, 50, 20), 2)
    assert "only an earlier search" in next(advice.advice([board_of(runs)])).evidence


def test_a_curve_keeps_an_entry_attacked_on_some_seeds_and_crosses_no_budget_that_it_skipped():
    runs = climbed("a", "none", 80, None, 40) + climbed("a", "none", seed=1) + climbed("b", "none", 9, 8, 7)
    drawn = {each.label: each for each in sweeps.robustness(board_of(runs))[0].series}
    assert [point.y for point in drawn["a, undefended"].points] == [100, 80, 40]
    assert drawn["a, undefended"].pieces == [0, 0, 1] and drawn["a, undefended"].doubts == ["seeds-left-out"]


def test_the_page_has_no_script_fetches_nothing_and_its_links_lead_somewhere():
    stored([*field(), *climbed(HOSTILE, HOSTILE, 99, 99, 99, task=HOSTILE), *entry("few", [1, 2], task="other")])
    assert cli("report --output site/index.HTML").exit_code == 0
    page = Path("site/index.HTML").read_text(encoding="utf-8")
    assert page.startswith("<!DOCTYPE html>") and "<script" not in page and "<img src=x" not in page
    assert "try armour" in page and "other, strict protocol: scores under each attack" in page
    links = re.findall(r'<[^<>]* (?:href|src)="([^"]*)"', page)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in page for link in links) and len(links) > 8
    assert "Worst" in cli("report --format html --attack auto:eps=0.1").stdout
