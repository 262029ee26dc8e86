"""What goes with a number wherever it is shown, and how it looks on paper."""

import csv
import io
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import cli
from made_up import HOSTILE, board_of, certificate, entry, result, standard, stored
from robustbench_rl.board import certified, details, formats, papers, ranking_tables, sources, sweeps, tables
from robustbench_rl.board.ranking import default_ranking

needs_tex = pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftoppm"])), reason="no pdflatex and poppler")
HOPPER = {"task": "hopper-medium-replay", "provenance": {"references": {"low": 0, "high": 200, "source": "made up"}}}


def records(*made):
    return list(csv.DictReader(io.StringIO(formats.write(made, "csv"))))


def leaderboard(board):
    return ranking_tables.table(standard(board))


def output(*words):
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def test_a_flag_goes_wherever_its_score_goes():
    runs = entry("cql", [100, 120], [20, 40], [1, 2], flags=["zero-gradients"], **HOPPER)
    board = board_of(runs, [result("cql", "pgd:eps=0.3", [1, 2], flags=["zero-gradients"], **HOPPER)])
    proved = board_of(runs, [certificate("cql", [100] * 20, flags=["zero-gradients"], **HOPPER)])
    bounds = certified.certificates(proved)
    compared = papers.table(board, papers.comparison(board))
    for table in (
        leaderboard(board),
        *ranking_tables.other_attacks(standard(board)),
        tables.curve(sweeps.robustness(board)[0], 1),
        replace(compared, rows=compared.rows[:1], records=compared.records[:2]),
        certified.table(proved, bounds),
        certified.attack_table(proved, bounds),
    ):
        assert {"zero-gradients" in row["flags"] for row in records(table) if row.get("attack") != "none"} == {True}
        assert all(any(item.mark == "!" for item in row) for row in table.rows)
        for kind in ("table", "markdown", "latex"):
            assert "most gradients were zero" in formats.write([table], kind), table.title
    for figure in (sweeps.robustness(board)[0], certified.figure(proved, bounds)):
        drawn = formats.draw([figure], "svg").decode()
        assert "zero-gradients" in drawn and " episodes)" in drawn


def test_spreadsheets_say_what_their_numbers_are():
    board = board_of(entry("cql", [100, 120], [20, 40], [1, 2], **HOPPER), [certificate("cql", [9] * 99, **HOPPER)])
    row = records(tables.curve(sweeps.robustness(board)[0], 1))[0]
    assert (row["task"], row["protocol"], row["unit"]) == ("hopper-medium-replay", "strict", "Normalised score")
    ours, theirs = (row for row in records(papers.table(board, papers.comparison(board))) if row["attack"] == "none")
    assert (2 * float(ours["high"]), theirs["reported_std"]) == (pytest.approx(board.example.ci95[1]), "8.8")
    (bound,) = certified.certificates(board)
    row = records(certified.table(board, [bound], 5))[0]
    assert (row["training_seed"], row["evaluation_seed"], row["target"]) == ("0", "0", "5")
    assert bound.at(float(row["target_radius"])) == pytest.approx(5)


@pytest.mark.parametrize("floor", [None, 0])
@pytest.mark.parametrize("count", [12, 40, 300])
def test_a_drawn_certificate_is_close_to_its_bound_and_never_above_it(floor, count):
    returns = np.random.default_rng(count).uniform(10, 100, count).tolist()
    (bound,) = certified.certificates(board_of([certificate("a", returns, min_return=floor, band="order")]))
    line = bound.line(7)
    radii = np.linspace(0, line[-1].x, 997)[1:-1]
    excess = np.interp(radii, [p.x for p in line], [p.y for p in line]) - [bound.at(radius) for radius in radii]
    assert excess.max() <= 1e-9 and excess.mean() > -0.5
    assert all(float(point.text) <= bound.at(max(0, point.x - 1e-9)) for point in line)


def test_a_certificate_of_too_few_episodes_says_so():
    board = board_of([certificate("a", [1, 2, 3], min_return=None, band="order")])
    shown = certified.certificates(board)
    assert "3 episodes are too few" in certified.table(board, shown, 2).notes[0]
    assert "3 episodes are too few" in formats.draw([certified.figure(board, shown)], "svg").decode()


def test_marks_stand_at_their_budgets_and_colour_follows_the_defense_over_many_seeds():
    victims = [{"defense": defense, "training_seed": seed} for defense in "xyz" for seed in range(5)]
    board = board_of(
        [certificate("a", [9] * 9, **each) for each in victims],
        [result("a", f"{attack}:eps=1", [5, 6], **each) for each in victims for attack in ("pgd", "apgd")],
    )
    figure = certified.figure(board, certified.certificates(board))
    assert [mark.x for series in figure.series for mark in series.marks] == [1] * 30
    assert len({*figure.shapes().values()}) == 2
    colours = {(series.group, colour) for series, (colour, _) in zip(figure.series, figure.styles(), strict=True)}
    assert len(colours) == len({colour for _, colour in colours}) == 3 and len({*figure.styles()}) == 15


def test_up_to_nine_lines_have_a_colour_each_and_a_wild_interval_does_not_set_the_scale():
    board = board_of(*(entry("a", [100, 100], [0, 90], defense=f"d{i}") for i in range(9)))
    figure = sweeps.robustness(board)[0]
    assert len({colour for colour, _ in figure.styles()}) == 9
    assert figure.series[0].points[1].ends[1] > 500 and -20 < figure.heights()[0] < 100 < figure.heights()[1] < 120


@pytest.mark.slow
def test_no_table_has_an_empty_column_and_each_part_of_a_split_one_has_its_source():
    published = "report --published --task hopper --protocol strict --format latex"
    parts = cli(f"{published} --view paper").stdout.split(r"\toprule")[1:]
    assert len(parts) > 2 and all(part.lstrip().startswith("Entry & Source") and "episodes)" in part for part in parts)
    board = board_of([certificate("a", [10] * 50), result("a", "pgd:eps=0.1", [9, 10] * 10)])
    assert "Flags" not in formats.write([certified.attack_table(board, certified.certificates(board))], "latex")


def test_a_figure_says_how_many_entries_it_leaves_out():
    figure = sweeps.robustness(board_of(*(entry(name, *[[1, 2]] * 3) for name in "abc")))[0]
    assert "2 of 3 entries" in formats.draw([figure.fullest(2)], "svg").decode()
    assert figure.fullest(3).notes == figure.notes


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 3)), max_size=12))
def test_a_list_of_ranks_names_each_once_and_hides_no_gap(starts):
    runs = [(low, low + length) for low, length in starts]
    whole = tables.peers(runs, whole=True)
    read = [[int(end) for end in part.split(" to ")] for part in whole.split(", ") if part]
    named = [rank for run in read for rank in range(run[0], run[-1] + 1)]
    assert named == sorted({rank for low, high in runs for rank in range(low, high + 1)})
    assert tables.peers(runs) == whole or tables.peers(runs) == f"some of {named[0]} to {named[-1]}"


def test_adjacent_ranks_make_one_run():
    assert tables.peers([(1, 1), (2, 5)]) == "1 to 5"


def test_a_list_of_ranks_is_cut_by_its_length_and_not_by_its_gaps():
    assert tables.peers([(rank, rank) for rank in range(1, 21, 2)]) == "1, 3, 5, 7, 9, 11, 13, 15, 17, 19"
    assert tables.peers([(rank, rank) for rank in range(1, 201, 2)]) == "some of 1 to 199"


def test_pooled_evaluation_seeds_are_noted():
    first = entry("a", *[[1, 2]] * 3)
    assert not any("evaluation seeds" in note for note in leaderboard(board_of(first)).notes)
    notes = leaderboard(board_of(first, entry("a", *[[3, 4]] * 3, seed=7))).notes
    assert "For a, undefended, runs from the evaluation seeds 0, 7 are pooled." in notes


def test_a_citation_covers_every_training_seed():
    board = board_of(*(entry("a", [1, 2], training_seed=seed) for seed in range(5)))
    (pooled,) = board.entries
    cited = details.citation(board, pooled, runs := pooled.cell("none").results)
    assert "over 5 training seeds" in cited and "seed=" not in cited and all(run.identity in cited for run in runs)


# The paper prints no totals. These are sums down the columns of its tables as printed, without and with DMBP for each
# agent in turn, and then the sum of all of a table's standard deviations. Tables 1 and 2 reprint rows of 6 and 7.
PRINTED = {
    "1": [729.6, 710.5, 1067.2, 826.1, 808.9, 840.1, 914.9, 891.7, 1248.1, 877.7, 1980.4],
    "2": [516.8, 1002.2, 891.5, 1371.9, 592.9, 1331.9, 736.9, 1233.3, 1079.3, 1422.4, 2426.2],
    "6": [2065.7, 1902.5, 2705.1, 2094.5, 2238.1, 2077.1, 2455.5, 2237.3, 3231.4, 2282.6, 4675.2],
    "7": [1550.5, 2718.3, 2442.5, 3445.7, 1746.3, 3318.5, 2066.6, 3223.6, 2991.1, 3619.8, 5931.6],
    "8": [2364.4, 2833.5, 1391.2, 2003.2, 2585.0, 3289.8, 1806.0, 2169.7, 7049.2],
    "9": [120.6, 227.7, 159.2, 600.1, 347.9, 1203.1, 95.6, 288.0, 2733.6],
}


@pytest.mark.parametrize("table", PRINTED)
def test_the_reported_figures_add_up_as_the_papers_tables_do(table):
    with (sources.published() / papers.DMBP.file).open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if table in row["table"]]
    sums = Counter()
    for row in rows:
        sums[row["agent"], row["defense"]] += float(row["score"])
    agents = ("bcq", "cql", "td3bc", "diffusion-ql", "rorl")
    columns = [sums[agent, d] for agent in agents for d in ("none", "dmbp") if (agent, d) in sums]
    assert [*columns, sum(float(row["std"]) for row in rows)] == pytest.approx(PRINTED[table], abs=0.01)


@needs_tex
@pytest.mark.slow
def test_latex_is_legible_in_a_text_five_and_a_half_inches_wide():
    name = "sb3:path=" + "checkpoints/WIDE_NAME_" * 4
    stored([*entry(name, *[[-1234.5, -2345.6]] * 3, task="highway"), *entry(HOSTILE, [1, 2], task="toy")])
    cli("report --published --task highway --task hopper-medium-replay --task toy --output tables.tex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage[letterpaper,textwidth=5.5in,textheight=9in]{geometry}"
        r"\usepackage{booktabs,graphicx}\begin{document}\input{tables}\end{document}"
    )
    log = output("pdflatex", "-halt-on-error", "-no-shell-escape", "paper")
    assert "Float too large" not in log
    page = ElementTree.fromstring(output("pdftohtml", "-xml", "-stdout", "-zoom", "3", "paper.pdf"))
    sizes = {font.get("id"): int(font.get("size")) / 3 for font in page.iter("fontspec")}
    words = [(sizes[each.get("font")], "".join(each.itertext())) for each in page.iter("text")]
    assert min(size for size, _ in words) >= 6  # the marks that point to notes
    assert min(size for size, text in words if "DMBP" in text or "CAMP" in text) >= 8

    text = output("pdftotext", "-layout", "paper.pdf", "-")
    board = next(b for b in sources.read([], sources.published()).boards if b.task == "highway")
    rows = ranking_tables.table(default_ranking(board)).rows
    assert all(item.text in text for row in rows for item in row if item.interval)
    output("pdftoppm", "-r", "40", "-gray", "paper.pdf", "page")
    for path in Path().glob("page-*"):
        (inked,) = np.nonzero(np.asarray(Image.open(path)).min(axis=0) < 200)
        assert 1.45 <= inked[0] / 40 < inked[-1] / 40 <= 7.05, path


@needs_tex
def test_the_pdf_of_figures_has_a_drawn_page_for_each():
    stored([*entry("a", [9, 11], [5, 7], [1, 3]), certificate("a", [10] * 50)])
    cli("report --output figures.pdf")
    pages = output("pdftotext", "figures.pdf", "-").split("\f")[:-1]
    assert [("Noise std" in page, "Certified" in page) for page in pages] == [(1, 0), (0, 0), (0, 1)]
    output("pdftoppm", "-r", "60", "figures.pdf", "page")
    for path in Path().glob("page-*"):
        pixels = np.asarray(Image.open(path)).astype(int)
        assert (np.abs(pixels - (0x00, 0x72, 0xB2)).sum(axis=2) < 90).sum() > 100  # the line's own blue
