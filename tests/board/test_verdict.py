"""What `run` and `certify` print, for results whose right answers are known."""

import shlex

import pytest
from rich.console import Console

import robustbench_rl
from made_up import certificate, result, stored
from robustbench_rl.board import sources
from robustbench_rl.printing.verdict import show

LADDER = {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2, "auto:eps=0.4": 0.4}
LISTS = {"noise": ["gaussian:eps=0.1", "gaussian:eps=0.2"], "ladder": LADDER, "radii": [0.25], "episodes": 50}
ABOUT = {"tracks": LISTS, "min_return": 0}
ATTACKS = ["none", *LISTS["noise"], "pgd:eps=0.1", *LADDER]


def victim(agent, *means, attacks=ATTACKS, **options):
    return [
        result(agent, attack, mean and [mean] * 50, provenance=ABOUT, **options)
        for attack, mean in zip(attacks, means, strict=False)
    ]


@pytest.fixture(autouse=True)
def published(monkeypatch):
    theirs = victim("strong", 99, 98, 97, 96, 90, 80, 70) + victim("frail", 99, 9, 9, 9, 9, 9, 9)
    folder = stored(theirs, "public")
    monkeypatch.setattr(sources, "published", lambda: folder)


def printed(results, track=None):
    console = Console(width=300)
    with console.capture() as capture:
        for each in show(results, track, stored(results), pytest.fail):
            console.print(each)
    return [" ".join(line.split()) for line in capture.get().splitlines() if line.strip()]


def line(lines, start):
    (found,) = (each for each in lines if each.startswith(start))
    return found


def test_the_whole_verdict_has_sections_scores_and_places():
    lines = printed(victim("a", 100, 60, 40, 70, 26, 2) + victim("a", 50, 50, 50, 45, 40, 30, 20, defense="shield"))
    first = ["none (clean)", "Noise", "gaussian:eps=0.2", "The papers'", "pgd:eps=0.1", "Adversary", "auto:eps=0.4"]
    assert (order := [lines.index(line(lines, start)) for start in first]) == sorted(order)
    assert line(lines, "noise track score").split()[3::3] == ["50.0", "50.0"]
    assert line(lines, "adversary track score").split()[3::3] == ["10.0", "30.0"]
    assert line(lines, "auto:eps=0.4").startswith("auto:eps=0.4 at most 2.0 20.0")
    assert sum("takes place 2 of 3, behind strong, undefended." in each for each in lines) == 4
    assert "! With no attack, shield lowers the score from 100.0 to 50.0." in lines
    assert not any("weak" in each or "worst standard" in each for each in lines)


def test_the_breaking_point_has_a_row_and_the_cells_behind_it_a_sentence():
    results = victim("a", 100, 60, 40, 70, 80, 20, 10, 45, attacks=[*ATTACKS, "auto:eps=0.13"])
    lines = printed(results + victim("a", 50, 50, 50, 45, 40, 30, 26, defense="shield"))
    assert line(lines, "breaking point") == "breaking point 0.13 (0.1, 0.13] above 0.4"
    assert line(lines, "Off the ladder").endswith("at 0.13.") and not any("auto:eps=0.13" in each for each in lines)


def test_a_rival_goes_by_its_title_and_its_spec_is_whole_in_a_spreadsheet():
    spec = "dmbp:final_lr=0.1,first_estimate=chain,infill_steps=4+ema:decay=0.5,k=2"
    stored(victim("rival", 99, 60, 60, 60, 60, 60, 60, defense=spec), "public")
    lines = printed(victim("a", 100, 50, 50, 50, 50, 50, 50))
    assert sum(each.endswith("behind rival + DMBP + Moving average.") for each in lines) == 2
    assert spec in robustbench_rl.report("public", format="csv")


def test_a_skipped_rung_leaves_no_adversary_score():
    lines = printed(victim("a", 100, 60, 40, 70, 50, None, None))
    assert line(lines, "adversary track score").endswith("incomplete") and "50.0" in line(lines, "noise track score")
    assert "a + none: It has no rank: auto:eps=0.2: skipped: it cannot be." in lines


def test_weak_attacks_point_to_the_adversary_track_and_noise_alone_does_not():
    lines = printed(victim("a b", 100, 70, attacks=["none", "pgd:eps=0.1"], defense="x;y"))
    words = shlex.split(line(lines, "These attacks are weak").partition(": ")[2])
    assert words == [
        "robustbench-rl",
        "run",
        "--task",
        "toy",
        "--agent",
        "a b",
        "--defense",
        "x;y",
        "--track",
        "adversary",
    ]
    assert not any("track score" in each for each in lines)
    assert not any("weak" in each for each in printed(victim("b", 100, 60, 40)))


def test_the_standard_track_has_a_score_only_when_it_is_asked_for():
    results = victim("a", 100, 60, 40, 70)
    assert not any(each.startswith("standard track") for each in printed(results))
    assert line(printed(results, " Standard"), "standard track score").split()[3] == "60.0"


def test_a_certificate_says_what_its_radius_is_for_one_step():
    proved = certificate("a", [10] * 99, radii=[0.02], provenance=ABOUT | {"horizon": 1_000})
    assert line(printed([proved]), "0.02").split()[1] == "0.00063"
    unknown = printed([certificate("a", [10] * 99, provenance=ABOUT)], "certified")
    assert "over T steps" in line(unknown, "A radius") and "No other published entry" in unknown[-1]
