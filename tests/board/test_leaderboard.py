import csv
import io
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import robustbench_rl
from helpers import cli, refusal
from made_up import HOSTILE, board_of, certificate, entry, result, standard, stored
from robustbench_rl.board import certified, papers, ranking_tables, sources, sweeps
from robustbench_rl.board.boards import boards
from robustbench_rl.estimates import Estimate


def standings(board):
    return standard(board).placings


def notes(board):
    return ranking_tables.table(standard(board)).notes


def rows(board):
    table = ranking_tables.table(standard(board))
    return [dict(zip(table.header, map(str, row), strict=True)) for row in table.rows]


def test_entries_rank_by_their_lowest_mean_clean_included():
    board = board_of(
        entry("brittle", [100, 102, 98], [90, 92, 88], [10, 12, 8]),
        entry("helped", [30, 32, 29], [80, 82, 78], [70, 72, 68]),
        entry("steady", [50, 52, 48], [45, 47, 43], [32, 30, 31]),
    )
    assert [(r["Rank"], r["Agent"], r["Score"], r["Within noise of"]) for r in rows(board)] == [
        ("1", "steady", "31.0 [28.5, 33.5]", "2"),
        ("2", "helped", "30.3 [26.5, 34.1]", "1"),
        ("3", "brittle", "10.0 [5.0, 15.0]", ""),
    ]
    assert {row["Seeds"] for row in rows(board)} == {"1*"}


@pytest.mark.parametrize("seed", range(5))
def test_differences_match_scipy(seed):
    rng = np.random.default_rng(seed)
    a, c = rng.normal(size=12), 3 * rng.normal(size=30)
    b = a + 0.2 * rng.normal(size=12)
    paired = stats.ttest_rel(a + 0.1, b, alternative="greater").pvalue
    welch = stats.ttest_ind(a + 1.5, c, equal_var=False, alternative="greater").pvalue
    for one, other, p in ((a + 0.1, Estimate([*b], "same"), paired), (a + 1.5, Estimate([*c], "other"), welch)):
        own = Estimate([*one], "same")
        assert own.exceeds(other, min(0.5, 1.2 * p)) == (p < 0.5) and not own.exceeds(other, 0.8 * min(0.5, p))
    assert not Estimate([9.0]).exceeds(Estimate([*c]))


def test_training_seeds_pool_as_means_and_certificates_do_not():
    seeds = [entry("a", *[[m - 1, m + 1] * 50] * 3, training_seed=i) for i, m in enumerate((10, 20, 30))]
    board = board_of(*seeds, [certificate("a", [10 * (i + 1)] * 100, training_seed=i) for i in range(3)])
    (row,) = rows(board)
    assert (row["Seeds"], row["Score"]) == (
        "3",
        "20.0 [{:.1f}, {:.1f}]".format(*stats.t.interval(0.95, 2, 20, 10 / 3**0.5)),
    )
    share = 1 - (np.log(40) / 200) ** 0.5
    assert [each.at(0) for each in certified.certificates(board)] == pytest.approx([10 * share, 20 * share, 30 * share])
    assert certified.certificates(board)[0].radius(5) == pytest.approx(0.5 * stats.norm.ppf(share))
    assert standings(board_of(*seeds, [result("a", "none", training_seed=3, status="failed")]))[0].rank is None


def test_a_drawn_curve_keeps_to_its_bound_when_an_attack_lies_far_out():
    board = board_of([certificate("a", [10] * 100), result("a", "pgd:eps=50", [0, 1])])
    (bound,) = certified.certificates(board)
    x, y = zip(*((point.x, point.y) for point in certified.figure(board, [bound]).series[0].points), strict=True)
    radii = np.linspace(0, 3, 50)
    assert x[-1] == 50
    assert np.interp(radii, x, y) == pytest.approx([bound.at(radius) for radius in radii], abs=0.01)


@pytest.mark.parametrize("flag", ["zero-gradients", "non-finite-gradients", "random-victim-not-averaged"])
def test_an_attacks_flags_are_explained_under_the_table(flag):
    assert any(note.startswith(f"{flag}: ") for note in notes(board_of(entry("a", *[[1, 2]] * 3, flags=[flag]))))


@pytest.mark.parametrize(
    "other",
    [
        {"protocol": "paper"},
        {"provenance": {"env_id": "Toy-v1"}},
        {"provenance": {"versions": {"mujoco": "3.1.0"}}},
        {"provenance": {"files": {"toy.path": "abc"}}},
        {"revisions": {"task": 2}},
    ],
)
def test_other_settings_get_their_own_board(other):
    found = boards(("", each) for each in entry("a", *[[1, 2]] * 3) + entry("b", *[[5, 6]] * 3, **other))
    assert [[(s.rank, s.entry.agent) for s in standings(board)] for board in found] == [[(1, "a")], [(1, "b")]]
    assert found[0].title != found[1].title


def test_another_threat_under_the_same_name_does_not_count():
    *rest, attacked = entry("b", *[[5, 6]] * 3)
    softer = attacked.updated(threat=attacked.threat.model_copy(update={"units": "std"}))
    board = board_of(entry("a", *[[1, 2]] * 3), entry("c", *[[1, 2]] * 3), [*rest, softer])
    assert [(each.entry.agent, each.rank) for each in standings(board)] == [("a", 1), ("c", 1), ("b", None)]


def test_gaps_show_their_reason_and_only_a_missing_critic_is_waived():
    board = board_of(
        [*entry("waived", [5, 6], [4, 5]), result("waived", "pgd:eps=0.1", unmet=["critic"], reason="no critic")],
        [*entry("hiding", [9, 10], [9, 10]), result("hiding", "pgd:eps=0.1", reason="no gradient")],
    )
    waived, hiding = rows(board)
    assert (waived["Rank"], waived["Flags"], hiding["Rank"], hiding["pgd:eps=0.1"]) == ("1", "waiver", "– [2]", "– [3]")
    assert "[3] skipped: no gradient" in notes(board)


def test_a_better_rerun_or_other_weights_cannot_replace_a_score():
    first = entry("a", *[[1, 2, 3, 4]] * 3)
    retrained = {"weights": [first[0].provenance.weights[0].model_copy(update={"sha256": "new"})]}
    board = board_of(
        first,
        entry("a", *[[9, 9]] * 3),
        entry("a", *[[7, 8]] * 3, seed=1),
        entry("a", *[[20, 22]] * 3, provenance=retrained),
    )
    assert [each.score.mean for each in standings(board)] == pytest.approx([21, 25 / 6])
    assert len({each.entry.label for each in standings(board)}) == 2


def test_an_agent_that_does_not_beat_the_blind_ones_is_labelled():
    blind = entry("constant", [20, 21, 22], provenance={"blind": True})
    board = board_of(blind, entry("good", *[[28, 29, 30]] * 3), entry("poor", *[[21, 22, 23]] * 3))
    ranks = [(row["Agent"], row["Rank"]) for row in rows(board)]
    assert ranks == [("good", "1"), ("poor", "– [1]"), ("Constant action", "baseline")]
    assert "does-not-beat-baselines" in rows(board)[1]["Rank rules"] and "Flags" not in rows(board)[0]


@pytest.mark.parametrize(("weakest", "rank"), [(30, 1), (20, None)])
def test_seeds_that_each_beat_the_blind_agents_rank_however_wide_their_interval(weakest, rank):
    seeds = (entry("a", *[[mean] * 20] * 3, training_seed=i) for i, mean in enumerate((weakest, 100, 110)))
    found = standings(board_of(entry("random", [20, 22] * 10, provenance={"blind": True}), *seeds))
    assert [(each.clean.ends[0] < 0, each.rank) for each in found if not each.entry.blind] == [(True, rank)]


def test_a_curve_starts_from_the_clean_score():
    board = board_of(entry("a", [9, 11], [5, 7], [1, 3]), [result("a", "gaussian:eps=0.05", [7, 9])])
    gaussian, pgd = sweeps.robustness(board)
    assert [(point.x, point.y) for point in gaussian.series[0].points] == [(0, 10), (0.05, 8), (0.1, 6)]
    assert (gaussian.x_label, pgd.x_label) == ("Noise std", "ℓ₂ budget per episode")


def test_the_papers_figures_are_labelled_and_never_ranked():
    scale = {"references": {"low": 0, "high": 200, "source": "made up"}}
    board = board_of(entry("cql", [100, 120], [20, 40], [1, 2], task="hopper-medium-replay", provenance=scale))
    ours, theirs = ([*map(str, row[1:4])] for row in papers.table(board, papers.comparison(board)).rows)
    assert [each.split()[0] for each in ours] == ["ours", "55.0", "15.0"]
    assert theirs == ["Reported by its authors, on other data", "96.9 ± 8.8", "47.5 ± 21.6"]
    assert len(standings(board)) == 1
    defenses = ("dmbp:infill_steps=4,k=3", "dmbp:network=mlp", "smoothing+dmbp")
    board = board_of(
        [result("cql", "gaussian:eps=0.1", [1, 2], defense=d, task=board.task, provenance=scale) for d in defenses]
    )
    assert [each.entry.defense for each in papers.comparison(board).rows] == [defenses[0]]


def test_an_agent_that_the_paper_lacks_stands_beside_the_nearest_which_is_named():
    scale = {"references": {"low": 0, "high": 4, "source": "made up"}}
    board = board_of(
        [result("bc", "gaussian:eps=0.1", [1, 0], task="kitchen-complete:dataset=a/b-v0", provenance=scale)]
    )
    _, theirs = ([*map(str, row[1:3])] for row in papers.table(board, papers.comparison(board)).rows)
    assert theirs[0] == "Reported by its authors, on other data, for BCQ" and theirs[1].startswith("0.3 ± ")


@pytest.fixture
def hostile():
    gap = result(HOSTILE, "pgd:eps=0.1", defense="-2+3", task=HOSTILE, reason=HOSTILE)
    runs = entry(HOSTILE, [-3, -4], [1, 2], defense="-2+3", task=HOSTILE)
    return stored([*runs, gap, certificate(HOSTILE, [1, 2, 3], task=HOSTILE), *entry("plain", *[[1, 2]] * 3)])


def test_names_stay_text(hostile):
    assert "\x1b" not in (text := cli("report").stdout) and "<img src=x" in text

    tokens = MarkdownIt("commonmark").enable("table").parse(cli("report --format markdown --track standard").stdout)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert any(child.content.startswith(HOSTILE[:80]) for child in inline)

    records = list(csv.DictReader(io.StringIO(cli("report --format CSV").stdout)))
    clean = next(r for r in records if r["attack"] == "none" and r["agent"] != "plain")
    assert (clean["agent"][:6], clean["defense"], float(clean["value"])) == ("'=<img", "'-2+3", -3.5)

    drawn = ElementTree.fromstring(robustbench_rl.report(format="svg"))
    assert any("<img src=x" in (each.text or "") and "$x^2$" in each.text for each in drawn.iter())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex")
def test_the_latex_compiles_alone_and_inside_a_paper(hostile):
    cli("report --published --variants --view scores --view certificates --view paper --output all.tex")
    cli("report --output tables.tex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{tables}After.\end{document}"
    )
    for name in ("all", "paper"):
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "-no-shell-escape", name],
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
        )
        assert done.returncode == 0 and "passwd" not in done.stdout.replace("{/etc/passwd", ""), done.stdout[-2000:]


@pytest.mark.parametrize(("name", "start"), [("a.pdf", b"%PDF"), ("deep/a.PNG", b"\x89PNG")])
def test_the_output_names_the_format(name, start):
    stored(entry("a", *[[1, 2]] * 3))
    assert cli(f"report --output {name}").exit_code == 0
    assert Path(name).read_bytes().startswith(start)


def test_bad_files_are_named_and_the_rest_shows():
    folder = stored(entry("a", *[[1, 2]] * 3))
    sound = next(folder.rglob("*none_none*")).read_text()
    for name, text in {"cut": sound[:99], "newer": sound.replace('"format": 2', '"format": 9'), "list": "[]"}.items():
        (folder / f"{name}.json").write_text(text)
    done = cli("report")
    assert done.exit_code == 0 and "1.5" in done.stdout
    assert all(
        words in done.stderr for words in ("cut.json is damaged", "list.json is damaged", "newer.json has format 9")
    )


def test_bad_requests_are_explained():
    Path("empty").mkdir()
    assert "Fill it with: robustbench-rl run" in refusal("report empty")
    assert "no file or folder" in refusal("report absent") and "no file or folder" in refusal("app absent")
    stored(entry("a", [1, 2]))
    assert "Did you mean 'latex'" in refusal("report --format latx")
    assert "Did you mean 'toy'" in refusal("report --task toi")
    assert "no curve to draw" in refusal("report --format png")
    assert "is a folder" in refusal("report --output empty")


def test_own_results_sit_beside_published_ones_and_a_copy_shows_once():
    shared = entry("a", *[[1, 2] * 10] * 3)
    (board,) = sources.read([stored(shared + entry("b", *[[3, 4] * 10] * 3))], stored(shared, "public")).boards
    assert [each.entry.label for each in standings(board)] == ["b + none (yours)", "a + none"]


def test_an_entry_that_is_only_partly_published_keeps_all_its_own_results():
    whole = entry("a", [5, 7] * 10, [1, 3] * 10, [3, 5] * 10)
    (board,) = sources.read([stored(whole)], stored(whole[:2], "public")).boards
    assert [(each.entry.label, each.score.mean) for each in standard(board).ranked] == [("a + none (yours)", 2)]
