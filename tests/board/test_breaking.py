"""The breaking point, on results whose right answers can be worked out by hand."""

import csv
import io

import pytest

import robustbench_rl
from made_up import board_of, result, stored
from robustbench_rl.board import sweeps, tables
from robustbench_rl.board.ranking import ranking

LADDER = {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2, "auto:eps=0.4": 0.4}
LISTS = {"noise": [], "ladder": LADDER, "radii": [0.25], "episodes": 20}


def victim(*means, agent="a", more=(), lowest=0, **options):
    cells = dict(zip(["none", *LADDER], means, strict=False)) | dict(more)
    about = {"tracks": LISTS, "min_return": lowest}
    return [result(agent, attack, [m - 1, m + 1] * 10, provenance=about, **options) for attack, m in cells.items()]


@pytest.mark.parametrize(
    ("results", "held", "budget"),
    [
        (victim(100, 90, 49, 10), 0.1, 0.2),
        (victim(100, 90, 50, 10), 0.2, 0.4),
        (victim(100, 2), 0, 0.1),
        (victim(100, 90, 80, 70), 0.4, None),
        (victim(100, 40, 80, 70), 0, 0.1),
        (victim(100, 90, 55, 30, lowest=20), 0.1, 0.2),
        (victim(100, 90, 55, 30, lowest=None), 0.2, 0.4),
        (victim(-100, -140, -160, -300, lowest=None), 0.1, 0.2),
        (victim(100, 90, 20, 10, more={"auto:eps=0.13": 60, "auto:eps=0.14": 45}), 0.13, 0.14),
        (victim(100, 90, 80, 70, more={"auto:eps=0.7": 45}), 0.4, 0.7),
        (victim(100, 90, 20, 10, more={"pgd:eps=0.15": 45}), 0.1, 0.15),
        (victim(100, 90, 80, 70, more={"pgd:eps=5": 99, "gaussian:eps=0.1": 2}), 0.4, None),
        (victim(100, 90, 30, 10) + victim(100, 90, 80, 10, training_seed=1), 0.2, 0.4),
        (victim(100, 90, 9, 9, more={"auto:eps=0.12": 40}) + victim(100, 55, 9, 9, training_seed=1), 0.1, 0.12),
    ],
)
def test_it_lies_between_a_budget_that_held_and_the_smallest_that_broke(results, held, budget):
    (found,) = robustbench_rl.breaking_points(results)
    assert (found.held, found.budget) == (held, budget)


def test_a_victim_with_nothing_to_lose_or_no_ladder_has_none():
    about = {"tracks": LISTS, "references": {"low": 50, "high": 99, "source": ""}}
    weak = [result("a", attack, [10] * 20, provenance=about) for attack in ("none", *LADDER)]
    assert robustbench_rl.breaking_points(weak) == robustbench_rl.breaking_points(victim(100)) == []
    with pytest.raises(robustbench_rl.InputError, match="not a str"):
        robustbench_rl.breaking_points("results")


def test_cells_off_the_ladder_change_no_score_and_add_no_column():
    plain = victim(100, 90, 40, 30) + victim(100, 90, 80, 70, agent="b")
    extra = victim(more={"auto:eps=0.15": 20}) + victim(agent="b", more={"auto:eps=0.55": 60})
    before, after = (ranking(board_of(each), "adversary").placings for each in (plain, plain + extra))
    assert [each.score.mean for each in before] == [each.score.mean for each in after] == pytest.approx([80, 160 / 3])
    folder = stored(plain + extra)
    for text in (robustbench_rl.report(folder), robustbench_rl.report(folder, attack="auto")):
        assert "auto:eps=0.15" not in text and "not run" not in text
    assert "0.15 (0.1, 0.15]" in (text := robustbench_rl.report(folder)) and "above 0.55" in text
    drawn = tables.curve(sweeps.robustness(board_of(plain + extra))[0], 1)
    assert drawn.header[1:6] == ["0", "0.1", "0.2", "0.4", "Other sizes"] and drawn.rows[1][5].text.startswith(
        "at 0.15: "
    )

    rows = csv.DictReader(io.StringIO(robustbench_rl.report(folder, format="csv")))
    found = {row["agent"]: (row["value"], row["low"], row["high"]) for row in rows if row["attack"] == "breaking point"}
    assert found == {"a": ("0.15", "0.1", "0.15"), "b": ("", "0.55", "")}
