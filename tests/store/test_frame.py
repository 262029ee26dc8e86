"""Results in pandas, and in a notebook."""

from xml.etree import ElementTree

import pandas as pd
import pytest

import robustbench_rl
from helpers import run
from made_up import ENSEMBLE, HOSTILE, certificate, result, stored
from robustbench_rl import to_frame


def test_the_frame_is_tidy():
    scale = {"references": {"low": 0, "high": 50, "source": ""}, "attacker": ENSEMBLE}
    attacked = result("a", "auto:eps=0.1", [10, 20, 30], training_seed=2, labels={"agent": "A"}, provenance=scale)
    bound = certificate("b", [10] * 100).updated(radii=[0, 0.5]).scored([10.0] * 100)
    frame = to_frame([attacked, result("a", "none"), bound])
    assert all(pd.api.types.is_scalar(value) for value in frame.to_numpy().ravel())
    first, gap = frame.iloc[0], frame.iloc[1]
    assert [*first[["agent_label", "attack_name", "size", "training_seed", "score", "winner"]]] == [
        *("A", "auto", 0.1, 2, 40, "offset:eps=0.1")
    ]
    low, high = attacked.ci95
    assert [first.mean_low, first.score_high] == pytest.approx([low, 2 * high])
    assert pd.isna(gap["mean"]) and (gap.status, gap.reason) == ("skipped", "it cannot be")
    assert frame[2:][["radius", "certified"]].to_numpy().T.tolist() == [[0, 0.5], bound.certified]
    assert to_frame([]).dtypes.equals(frame.dtypes) and len(to_frame(attacked)) == 1


@pytest.mark.parametrize("wrong", ["results", [{"action": "run"}], None])
def test_other_things_are_refused(wrong):
    with pytest.raises(robustbench_rl.InputError, match="load_results"):
        to_frame(wrong)


def cells(results):
    assert isinstance(results, list)
    table = ElementTree.fromstring(f"<div>{results._repr_html_()}</div>")
    assert {each.tag for each in table.iter()} <= {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    return [each.text or "" for each in table.iter() if each.tag in ("td", "p")]


def test_lists_of_results_show_as_tables():
    (scored,) = results = run(agent="homing:label=<b>H</b>", attack="none", out="own")
    assert {"<b>H</b>", "point"} <= {*cells(results)}
    assert any(cell.startswith(f"{scored.score:.1f} [") for cell in cells(results))
    measured = robustbench_rl.certify(returns=[5.0] * 99, sigma=1, min_return=0, radius=0)
    assert f"0: {int(100 * measured[0].certified[0]) / 100:.2f}" in cells(measured)[-1]
    assert to_frame(measured).certified.tolist() == measured[0].certified
    stored(result(HOSTILE, "none", [1, 2], seed=seed) for seed in range(70))
    assert cells(robustbench_rl.load_results())[-1].startswith("These are the first 60 of 70")
