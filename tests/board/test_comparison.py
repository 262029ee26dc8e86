"""`compare`, on made-up results."""

import numpy as np
import pytest

import robustbench_rl
from helpers import cli, cli_json, refusal
from made_up import result, stored
from robustbench_rl.board.comparison import compare

LISTS = {"noise": [], "ladder": {"auto:eps=0.1": 0.1}, "radii": [0.25], "episodes": 50}
WOBBLE = np.tile([-1.0, 1.0], 25)
RERUNS = 300


def victim(agent="a", *, created="2026-01-01", files=(), cells=(("none", 100), ("pgd:eps=0.1", 80)), **options):
    about = {"tracks": LISTS, "min_return": 0, "created": created, "files": dict(files)}
    return [result(agent, attack, mean and [*(mean + WOBBLE)], provenance=about, **options) for attack, mean in cells]


def worse(agent="a", **options):
    return victim(agent, cells=[("none", 100), ("pgd:eps=0.1", 60)], **options)


def command(old, new):
    return f"compare {stored(old, 'old')} {stored(new, 'new')}"


def simulated(old, new, cells):
    """The comparisons of many reruns on new seeds. Each side is a function from a generator to a cell's returns."""
    rng, blanks = np.random.default_rng(0), victim(cells=[(f"pgd:eps={i + 1}", 1) for i in range(cells)])

    def folder(draw, seed):
        drawn = (draw(rng, i).tolist() for i in range(cells))
        changes = ({"returns": each, "episodes": len(each), "mean": np.mean(each), "seed": seed} for each in drawn)
        return [blank.model_copy(update=each) for blank, each in zip(blanks, changes, strict=True)]

    return [compare(folder(old, 0), folder(new, 1), 0.005) for _ in range(RERUNS)]


def steady(mean=100, count=50):
    return lambda rng, _: rng.normal(mean, 10, count)


def falling(share, count=50):
    return lambda rng, _: np.where(rng.random(count) < share, 0, rng.normal(100, 0.1, count))


@pytest.mark.parametrize("cells", [1, 20])
@pytest.mark.parametrize(
    ("old", "new"),
    [(steady(), steady()), (falling(0.5),) * 2, (falling(0.1),) * 2, (falling(0.1, 20), falling(0.1, 100))],
)
def test_an_unchanged_policy_fails_at_most_one_rerun_in_twenty(old, new, cells):
    assert np.mean([each.worse for each in simulated(old, new, cells)]) <= 0.05


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (steady(), steady(80)),
        (steady(), lambda rng, i: rng.normal(100 if i else 80, 10, 50)),
        (falling(0), falling(0.2)),
    ],
    ids=["in every cell", "in one cell", "by falling"],
)
@pytest.mark.parametrize("cells", [1, 20])
def test_a_steady_policy_that_loses_a_fifth_fails_nineteen_in_twenty(old, new, cells):
    assert np.mean([each.worse for each in simulated(old, new, cells)]) >= 0.95


def test_the_detectable_loss_is_found_about_nineteen_times_in_twenty():
    loss = np.mean([each.victims[0].cells[0].detectable for each in simulated(steady(), steady(), 1)])
    assert 0.91 < np.mean([each.worse for each in simulated(steady(), steady(100 - loss), 1)]) < 0.99


def test_the_exit_status_is_one_only_for_a_loss_beyond_what_is_allowed():
    line = command(victim("sb3:path=old.zip"), worse("sb3:path=new.zip"))
    done = cli(line)
    assert done.exit_code == 1 and "worse for sb3:path=new.zip + none on toy under pgd:eps=0.1" in done.stdout
    assert "20.0 (20.0%)" in done.stdout and "smallest loss that it could have found" in done.stdout
    assert [cell["worse"] for cell in cli_json(line, 1)["victims"][0]["cells"]] == [False, True, True]
    assert cli("compare new old").exit_code == cli(f"{line} --allow 0.25").exit_code == 0


def test_gaps_are_named_and_a_failure_is_no_pass():
    old = victim(cells=[("none", 100), ("auto:eps=0.1", 80), ("auto:eps=0.13", 40), ("pgd:eps=0.1", 80)])
    new = victim(cells=[("none", 100), ("auto:eps=0.1", 80), ("auto:eps=0.15", 30)])
    found = cli_json(command(old, new))
    assert found["lacking"] == ["a + none on toy under pgd:eps=0.1: not run"] and not found["failed"]
    done = cli(command(old, victim(cells=[("pgd:eps=0.1", None)], status="failed")))
    assert done.exit_code == 2 and "under pgd:eps=0.1: failed: it cannot be" in done.stdout


def test_only_the_latest_version_of_a_checkpoint_counts_even_if_it_does_not_run():
    first, second = {"files": {"a.path": "1"}}, {"files": {"a.path": "2"}, "created": "2026-01-02"}
    found = compare(victim(), victim(**first) + worse(**second), 0)
    assert found.worse and "2 older results" in found.notes[0]
    assert not compare(victim(), worse(**first) + victim(**second), 0).worse
    broken = victim(cells=[("none", None)], status="failed", **second)
    assert "failed: it cannot be" in refusal(command(victim(), victim(**first) + broken))


def test_each_victim_is_compared_with_the_one_most_like_it():
    old = victim("x:path=1") + worse("x:path=1", defense="ema") + worse("y")
    new = victim("x:path=2") + worse("x:path=2", defense="ema") + worse("y") + worse("z")
    found = compare(old, new, 0)
    assert not found.worse and len(found.victims) == 3 and found.notes[0].startswith("z + none on toy is only")
    assert compare(victim("x:path=1"), victim("x:path=1") + worse("x:path=2"), 0).worse
    with pytest.raises(robustbench_rl.InputError, match="not clear which"):
        compare(victim("x:path=1") + victim("x:path=2"), victim("x:path=3"), 0)


def test_bad_input_is_never_a_pass():
    assert "toy (strict), and the new one on other (strict)" in refusal(command(victim(), victim(task="other")))
    assert "no file or folder" in refusal("compare old absent")
    assert "is inside" in refusal("compare old old/toy")
    assert "allow" in refusal("compare old old --allow nan")
