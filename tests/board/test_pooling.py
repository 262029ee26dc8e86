"""Labels and short names on a board."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from helpers import cli
from made_up import HOSTILE, certificate, entry, result, standard, stored
from robustbench_rl.board import papers, sources
from robustbench_rl.registry.specs import spell
from robustbench_rl.store.naming import shortened


def checkpoint(path, mean, label=None, contents=None, **about):
    provenance = {"weights": [], "files": {"sb3.path": contents or path}} | about
    return entry(
        f"sb3:path={path}", *[[mean - 1, mean + 1]] * 3, labels={"agent": label} if label else {}, provenance=provenance
    )


def ranked(results, public=None):
    (board,) = sources.read([stored(results)], public and stored(public, "public")).boards
    return [(each.entry.label, each.entry.training_seeds, each.score.mean) for each in standard(board).placings]


def test_one_label_pools_checkpoints_as_seeds():
    results = [*checkpoint("a.zip", 10, "PPO"), *checkpoint("b.zip", 30, "PPO"), *checkpoint("/runs/c.zip", 5)]
    assert ranked(results) == [("PPO + none", 2, 20), ("sb3:path=c.zip + none", 1, 5)]
    stored([certificate("other", [1, 2])])
    reader = csv.DictReader(io.StringIO(cli("report --format csv").stdout))
    rows = {row["agent"]: row["specs"] for row in reader}
    assert rows["sb3:path=/runs/c.zip"] == ""
    assert rows["PPO"] == "sb3:path=a.zip + none | sb3:path=b.zip + none"


def test_a_copy_is_no_second_seed_and_an_overwritten_checkpoint_is_left_out():
    assert ranked(checkpoint("a.zip", 10, "PPO") + checkpoint("b.zip", 10, "PPO", "a.zip")) == [("PPO + none", 1, 10)]
    old = checkpoint("c.zip", 99, "PPO", "earlier", created="2025-01-01")
    assert [each[1:] for each in ranked(old + checkpoint("c.zip", 40, "PPO"))] == [(1, 99), (2, 20)]


def test_a_label_on_one_result_names_its_victim():
    assert ranked([*entry("a", *[[1, 3]] * 3), result("a", "gaussian:eps=1", [1, 1], labels={"defense": "D"})]) == [
        ("a + D", 1, 2)
    ]


def test_a_label_never_pools_with_or_passes_for_another_entry():
    published = entry("cql", *[[1, 3]] * 3) + entry("iql", *[[0, 2]] * 3, labels={"agent": "cql"})
    own = checkpoint("a.zip", 50, "cql") + entry("cql", *[[8, 8]] * 3, training_seed=1)
    assert sorted(ranked(own, published), key=lambda row: -row[2]) == [
        ("cql + none (yours, labelled agent)", 1, 50),
        ("cql + none (yours)", 1, 8),
        ("cql + none", 1, 2),
        ("iql + none", 1, 1),
    ]


def test_the_papers_figures_go_by_specs():
    options = {"task": "hopper-medium-replay", "provenance": {"references": {"low": 0, "high": 1, "source": ""}}}
    named = [
        entry(agent, [1, 2], labels={"agent": label}, **options) for agent, label in (("x", "cql"), ("cql", "Mine"))
    ]
    (board,) = sources.read([stored(named[0] + named[1])], None).boards
    assert [each.entry.agent for each in papers.comparison(board).rows] == ["Mine"]


def test_a_label_stays_text():
    stored(checkpoint("a.zip", 1, HOSTILE))
    tokens = MarkdownIt("commonmark").enable("table").parse(cli("report --attack pgd --format markdown").stdout)
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert next(csv.DictReader(io.StringIO(cli("report --format csv").stdout)))["agent"].startswith("'=<img")


def test_short_names_keep_what_tells_paths_apart():
    specs = [f"sb3:path=/home/me/{run}/logs/model.zip" for run in ("run1", "run2")] + ["sb3:path=../best.zip"]
    assert [*shortened([*specs, "gym:id=ALE/Pong-v5"]).values()] == [
        "sb3:path=run1/…/model.zip",
        "sb3:path=run2/…/model.zip",
        "sb3:path=best.zip",
        "gym:id=ALE/Pong-v5",
    ]


@given(st.sets(st.text("ab/\\.,", min_size=1, max_size=7), max_size=8))
def test_short_names_are_distinct(paths):
    assert len({*shortened(spell("x", {"path": path}) for path in paths).values()}) == len(paths)
