"""`report`, the app and `run` put the entries of every published board in one order."""

import csv
import io
import re
from html import unescape

import pytest
from test_views import Shown

from robustbench_rl.board import report, sources
from robustbench_rl.board.places import Place
from robustbench_rl.board.ranking import default_ranking, ranking
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.dashboard import choices


@pytest.fixture(scope="module")
def boards():
    return sources.read([], sources.published()).boards


def reported(board, track):
    text = report.track_report([board], "csv", track) if track else report.report([board], "csv", ["scores"])
    rows = csv.DictReader(io.StringIO(text))
    return [row for row in rows if row["attack"] == "track score" and row["rank"]]


def test_each_environment_has_one_board_for_each_protocol(boards):
    assert not [board.title for board in boards if board.variant]
    (hopper,) = (board for board in boards if (board.task, board.protocol) == ("hopper", "strict"))
    assert {"simulator", "dataset medium-replay-v0"} <= {row["trained_on"] for row in reported(hopper, None)}


@pytest.mark.parametrize("track", [None, *TRACKS])
def test_they_agree(boards, track):
    compared = 0
    for board in choices.with_parts(boards):
        if not (found := ranking(board, track) if track else default_ranking(board)).ranked:
            continue
        rows = reported(board, track)
        values = [float(row["value"]) for row in rows]
        assert values == sorted(values, reverse=True), board.title
        first = rows[0]
        near = [float(row["high"] or row["value"]) >= float(first["low"] or first["value"]) for row in rows]
        assert [row["best"] == "True" for row in rows] == near, board.title

        html = Shown(
            "leaderboard", boards, task=board.task, protocol=board.protocol, **{"track": track} if track else {}
        ).html
        drawn = re.findall(r'class="place">(\d+)</td><td class="name"><a[^>]*>(.*?)</a>.*?"figure right">(<b>)?', html)
        assert len(drawn) == len(rows), board.title
        for row, (rank, label, bold), placing in zip(rows, drawn, found.ranked, strict=True):
            assert unescape(label).startswith(f"{row['agent']} + {row['defense']}"), board.title
            assert (rank, bool(bold)) == (row["rank"], row["best"] == "True"), board.title
            assert len(rows) == 1 or f"takes place {rank} of {len(rows)}," in str(Place(found, placing)), board.title
        compared += 1
    assert compared >= 5
