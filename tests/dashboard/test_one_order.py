"""Every view and export of every published board and track has the same entries, order, ties, bold and flags."""

import csv
import io
import re
from html import unescape
from typing import NamedTuple

import pytest
from test_views import Shown, downloads  # noqa: F401

from robustbench_rl.board import formats, report, sources, sweeps
from robustbench_rl.board.flags import MEANINGS
from robustbench_rl.board.formats.latex import escape
from robustbench_rl.board.places import Place
from robustbench_rl.board.ranking import default_ranking, ranking
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.dashboard import choices

COLUMNS = ("entry", "trained_on", "rank", "value", "low", "high", "within_noise_of", "best", "flags", "reason")


class Row(NamedTuple):
    rank: str
    name: str
    bold: bool
    ties: str
    flags: set


@pytest.fixture(scope="module")
def boards():
    return sources.read([], sources.published()).boards


def written(board, track, kind):
    return report.track_report([board], kind, track) if track else report.report([board], kind, ())


def scores(text):
    rows = (row for row in csv.DictReader(io.StringIO(text)) if row["attack"] == "track score")
    return [{name: row[name] for name in COLUMNS} for row in rows]


def flags(text):
    return {flag for flag in MEANINGS if flag in text}


def ranks(text):
    """Each one that a list of ranges holds."""
    runs = ([*map(int, re.findall(r"\d+", part))] for part in text.split(",") if part.strip())
    return " ".join(str(rank) for run in runs for rank in range(run[0], run[-1] + 1))


def plain(name):
    return re.sub(r"[\s{}\\]", "", name)


def of_columns(rows, bold):
    return [
        Row(
            row["Rank"] if row["Rank"].isdigit() else "",
            plain(row["Agent"] + row["Defense"]),
            bold in row["Score"],
            ranks(row.get("Within noise of", "")),
            flags(plain(row.get("Flags", "") + row.get("Rank rules", ""))),
        )
        for row in rows
    ]


def of_text(text):
    header, rule, *lines = text.split("\n\n")[1].splitlines()
    spans = [slice(*found.span()) for found in re.finditer("─+", rule)]
    return of_columns([{header[span].strip(): line[span].strip() for span in spans} for line in lines], "★")


def of_markdown(text):
    header, _, *rows = (line[2:-2].split(" | ") for line in text.split("\n\n")[2].splitlines())
    return of_columns([dict(zip(header, row, strict=True)) for row in rows], "**")


def of_latex(text):
    """The first table, whose parts each repeat the naming columns. A cell takes several lines."""

    def cells(block):
        lines = [line.removesuffix(r" \\").split(" & ") for line in block.splitlines() if line.endswith(r"\\")]
        return [re.sub(r"\{\\scriptsize.*", "", " ".join(column)).strip() for column in zip(*lines, strict=True)]

    columns = {}
    first = text.split("\\robustbenchBreak\n")[0]
    for head, body in re.findall(r"\\toprule(.*?)\\midrule(.*?)\\bottomrule", first, re.S):
        header, rows = cells(head), [*map(cells, body.split(r"\addlinespace")[:-1])]
        for place, name in enumerate(header):
            if "Score" in header or name not in ("Rank", "Agent", "Defense"):
                columns.setdefault(name, []).extend(row[place] for row in rows)
    rows = [{name: column[i] for name, column in columns.items()} for i in range(len(columns["Rank"]))]
    return of_columns(rows, r"\textbf")


def of_html(html):
    pattern = r'class="place">(\d*)</td><td class="name">(.*?)</td><td class="figure right">(.*?)</td>'
    return [
        Row(
            rank,
            unescape(re.search(r">([^<]+)</(a|summary)>", name)[1]),
            score.startswith("<b>"),
            ranks("".join(re.findall(r">ties (.*?)<", score))),
            flags(" ".join(re.findall(r'rb-flag"[^>]*>(.*?)<', name))),
        )
        for rank, name, score in re.findall(pattern, html)
    ]


def require_sound(records, proved):
    """The order, the ties and the bold, worked out afresh from the spreadsheet's numbers."""

    def overlap(one, other):
        if not (proved or (one["low"] and other["low"])):
            return True
        low, high = ([float(row[end] or row["value"]) for row in (one, other)] for end in ("low", "high"))
        return max(low) <= min(high)

    ranked = [row for row in records if row["rank"]]
    values = [float(row["value"]) for row in ranked]
    assert values == sorted(values, reverse=True)
    rivals = ranked + [row for row in records if "baseline" in row["reason"] and not row["flags"]]
    best = max(rivals, key=lambda row: float(row["value"]))
    assert [row["best"] == "True" for row in records] == [row in rivals and overlap(row, best) for row in records]
    for row in ranked:
        tied = {other["rank"] for other in ranked if other is not row and overlap(row, other)}
        listed = {*ranks(row["within_noise_of"]).split()} & {other["rank"] for other in ranked}
        assert tied <= listed <= tied | {row["rank"]}


def test_each_environment_has_one_board_for_each_protocol_and_its_titles_differ(boards):
    assert not [board.title for board in boards if board.version]
    assert all(len({entry.title for entry in board.entries}) == len(board.entries) for board in boards)
    (hopper,) = (board for board in boards if (board.task, board.protocol) == ("hopper", "strict"))
    trained_on = {row["trained_on"] for row in scores(written(hopper, None, "csv"))}
    assert {"simulator", "dataset medium-replay-v0"} <= trained_on


@pytest.mark.parametrize("track", [None, *TRACKS])
def test_they_agree(boards, track, downloads, monkeypatch):  # noqa: F811
    drawn, compared = [], 0
    monkeypatch.setattr(formats, "draw", lambda figures, kind: drawn.extend(figures) or b"")
    for board in choices.with_parts(boards):
        if not (found := ranking(board, track) if track else default_ranking(board)).ranked:
            continue
        records = scores(written(board, track, "csv"))
        require_sound(records, found.track.proved)
        rows = [
            Row(row["rank"], row["entry"], row["best"] == "True", ranks(row["within_noise_of"]), flags(row["flags"]))
            for row in records
        ]
        entries = {entry.title: entry for entry in board.entries}
        split = [row._replace(name="".join(entries[row.name].titles)) for row in rows]
        for kind, read in {"table": of_text, "markdown": of_markdown, "latex": of_latex}.items():
            spelt = escape if kind == "latex" else str
            expected = [row._replace(name=plain(spelt(row.name))) for row in split]
            assert read(written(board, track, kind)) == expected, (board.title, kind)

        drawn.clear()
        page = written(board, track, "html").split("<section>")[1]
        app = Shown(
            "leaderboard", boards, task=board.task, protocol=board.protocol, **{"track": track} if track else {}
        )
        tables, figures = downloads[-1]
        # Beside a board's first track, the app lists the entries that are only on other tracks, as plain report does.
        downloaded = scores(formats.write(tables, "csv"))
        elsewhere = {row["entry"] for row in downloaded if track and "has not been run on the" in row["reason"]}
        assert [row for row in downloaded if row["entry"] not in elsewhere] == records, board.title
        for html in (page, app.html):  # those with no score are folded away under the others
            shown = [row for row in of_html(html) if row.name not in elsewhere]
            assert sorted(shown, key=rows.index) == rows, board.title
            assert [row for row in shown if row.rank] == [row for row in rows if row.rank], board.title

        scored = {row.name: row.flags for row, record in zip(rows, records, strict=True) if record["value"]}
        blind = [name for name in scored if entries[name].blind]
        assert bool(figures) == bool(found.x_label)
        for figure in [*figures, *(each for each in drawn if track)]:
            lines = {series.label: {*series.flags} for series in figure.series}
            assert [*lines.items()] == [item for item in scored.items() if item[0] in lines], board.title
            assert len(lines) + len(blind) == len(scored) or f"shows {len(lines)} of" in " ".join(figure.notes)
            assert [figure.baseline[0].partition(": ")[2]] == blind[:1] if blind else not figure.baseline
        if track == "adversary":
            curves = {series.label for figure in sweeps.robustness(board.with_variants) for series in figure.series}
            assert scored.keys() - {*blind} <= curves, board.title
        for each in found.ranked if found.ranked[1:] else ():
            assert f"takes place {each.rank} of {len(found.ranked)}," in str(Place(found, each)), board.title
        compared += 1
    assert compared >= 5


def test_the_first_page_and_the_entry_view_agree_with_the_boards(boards):
    first_page = Shown("overview", boards).html
    for board in boards:
        for track in ("adversary", "noise", "certified"):
            if (found := ranking(board, track)).contenders:
                row = next(row for row in scores(written(board, track, "csv")) if row["rank"])
                link = f"task={board.task}&protocol={board.protocol}&track={track}"
                assert re.search(rf'{link}" title="[^"]*">{re.escape(row["entry"])}</a><br>', unescape(first_page))
        if (found := default_ranking(board)).ranked:
            last = [row for row in scores(written(board, found.track.name, "csv")) if row["rank"]][-1]
            text = Shown(
                "entry", boards, task=board.task, protocol=board.protocol, entry=found.ranked[-1].entry.label
            ).text
            ties = f", and ties with {last['within_noise_of']}" * bool(last["within_noise_of"])
            assert f"{last['rank']} of {len(found.ranked)}{ties}." in text and flags(last["flags"]) <= flags(text)
