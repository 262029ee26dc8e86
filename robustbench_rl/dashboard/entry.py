"""The view of one entry under one attack."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from robustbench_rl.dashboard import charts, page
from robustbench_rl.estimates import margins
from robustbench_rl.leaderboard import details
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.curves import Figure, Point, Series
from robustbench_rl.leaderboard.entries import Entry, Score
from robustbench_rl.leaderboard.ranking import flags, standings
from robustbench_rl.leaderboard.tables import MEANINGS, digits, number
from robustbench_rl.results import videos
from robustbench_rl.results.commands import repeating
from robustbench_rl.results.schema import Trace

FIRST_STEPS = 150


def show(boards: Sequence[Board], folders: Sequence[Path] = ()) -> None:
    if not (boards := [board for board in boards if board.has_runs]):
        page.notice("These results are all certificates, which have their own view.")
        return
    board, (first, second) = page.choose_board(boards, more=2)
    entries = [each.entry for each in standings(board)]
    traced = [(e, name) for e in entries for v in e.victims for name, runs in v.runs.items() if runs[0].trace]
    with first:
        entry = page.choose("Entry", entries, lambda each: each.label, traced[0][0].label if traced else None)
    with second:
        attacks = [name for name in board.standard if name in entry.columns] + sorted(entry.columns - {*board.standard})
        attack = page.choose("Under", attacks, preferred=next((name for e, name in traced if e is entry), None))
    cell = entry.cell(attack)
    if cell.estimate is None:
        page.title(f"{entry.label} under {attack}", board.title)
        page.notice(f"There is no score: {cell.reason}")
        return
    over = f"{len(entry.attacked)} training seeds" if len(entry.attacked) > 1 else "episodes, for one training seed"
    if entry.shares_weights:
        over = "episodes, and the seeds of each part that has several, because its runs share weights"
    summary = f"{board.title}. {board.unit} {number(cell.estimate, digits(board))}; the 95% interval is over {over}."
    page.title(f"{entry.label} under {attack}", summary)
    if doubts := flags(board, cell):
        explained = (f"{flag} ({MEANINGS[flag]})" if flag in MEANINGS else flag for flag in doubts)
        page.notice(f"Reasons to doubt this score: {'; '.join(explained)}")

    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Returns")
        returns = [value for result in cell.results for value in result.returns or ()]
        page.notes(
            [f"{len(returns):,} episodes, from {min(returns):.5g} to {max(returns):.5g}. The line is their mean."]
        )
        charts.histogram(returns, "Return")
    with right:
        st.subheader("Difference")
        _difference(
            board, entry, attack, [each for each in entries if each is not entry and each.cell(attack).estimate]
        )
    _members(cell)
    _trace(cell)
    _video(cell, folders)
    st.subheader("Reproduce it")
    st.code("\n".join(map(repeating, cell.results)), "bash", wrap_lines=True)
    st.subheader("Provenance")
    page.table(details.provenance(cell.results))
    st.subheader("Cite it")
    st.code(details.citation(cell.results[0]), None, wrap_lines=True)


def _difference(board: Board, entry: Entry, attack: str, rivals: list[Entry]) -> None:
    if not rivals:
        page.notes(["No other entry has a score under this attack."])
        return
    same_agent = next((each.label for each in rivals if each.agent == entry.agent), None)
    rival = page.choose("From", rivals, lambda each: each.label, same_agent)
    own, other = entry.cell(attack).estimate, rival.cell(attack).estimate
    assert own and other
    gap, margin, places = own.mean - other.mean, float(margins([own, other])[0, 1]), digits(board)
    how = "paired by episode" if own.pairs_with(other) else "unpaired, because their samples differ"
    verdict = "within noise" if abs(gap) <= margin else "more than noise"
    page.notes([f"{gap:+.{places}f} ± {margin:.{places}f}, {how}: {verdict}."])
    if own.pairs_with(other):
        charts.histogram(
            own.minus(other).values, f"{board.unit}, less the other's from the same start", around_zero=True
        )


def _members(cell: Score) -> None:
    found = [(result, table) for result in cell.results if (table := details.members(result))]
    if found:
        st.subheader("How the attack was chosen")
    for result, table in found:
        page.notes([*[f"Against {result.agent} + {result.defense}:"] * (len(found) > 1), table.caption])
        page.table(table)


def _trace(cell: Score) -> None:
    st.subheader("One episode")
    trace: Trace | None = next((result.trace for result in cell.results if result.trace), None)
    if trace is None:
        page.notes(["To plot true, attacked and recovered states, add --trace to the command below."])
        return
    size, count = len(trace.true[0]), len(trace.true)
    moved = [sum(abs(a[i] - b[i]) for a, b in zip(trace.true, trace.delivered, strict=True)) for i in range(size)]
    hidden = [i for i in range(size) if moved[i] and not any(row[i] for row in trace.delivered[1:])]
    left, right = st.columns([1, 3])
    dimension = left.selectbox("Dimension", range(size), index=hidden[0] if hidden else 0)
    start, end = right.slider("Steps", 0, count, (0, min(count, FIRST_STEPS)))
    parts = {"True": trace.true, "Attacked": trace.delivered, "Recovered": trace.estimate}
    if trace.estimate == trace.delivered:
        del parts["Recovered"]
    series = [
        Series(name, name, [Point(step, steps[step][dimension]) for step in range(start, end)])
        for name, steps in parts.items()
    ]
    figure = Figure(cell.results[0].label, "The first episode", "Step", f"Dimension {dimension}", series, False)
    charts.lines(figure, 260, from_zero=False)
    page.downloads("episode", figure=figure)


def _video(cell: Score, folders: Sequence[Path]) -> None:
    st.subheader("The worst episode")
    for result in sorted((each for each in cell.results if each.returns), key=lambda each: min(each.returns or ())):
        if path := videos.find(result, folders):
            st.image(f"data:image/webp;base64,{b64encode(path.read_bytes()).decode()}")  # as bytes, it would not move
            page.notes([f"Episode {videos.worst_episode(result)} of {result.agent} + {result.defense}: {path}"])
            return
    page.notes(["To watch it beside the same start unattacked, add --video to the command below."])
