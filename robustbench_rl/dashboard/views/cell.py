"""The part of an entry's view that shows its score under one attack."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from robustbench_rl.board import details, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure, Point, Series
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.flags import MEANINGS, entry_flags, score_flags
from robustbench_rl.board.units import ended_early, interval_notes
from robustbench_rl.dashboard import address, charts, page
from robustbench_rl.store import videos
from robustbench_rl.store.commands import repeating
from robustbench_rl.store.schema import Result, Trace

FIRST_STEPS = 150
ATARI = "ale-py"


def show(board: Board, entry: Entry, folders: Sequence[Path]) -> None:
    page.heading("Under one attack")
    offered = entry.columns | ({address.asked("under")} & board.columns.keys())  # it outlasts a change of entry
    attacks = [name for name in board.standard if name in offered] + sorted(
        {*filter(None, offered)} - {*board.standard}
    )
    traced = (name for victim in entry.victims for name, runs in victim.runs.items() if runs[0].trace)
    means = {name: mean for name in attacks if name in entry.columns and (mean := entry.cell(name).mean) is not None}
    lowest = min(means, key=means.__getitem__, default=None)
    with st.container(width=420):
        resets = ["dimension", "steps"]
        attack = address.one("Under", "under", attacks, usual=next(traced, lowest), resets=resets)
    if (cell := entry.cell(attack)).estimate is None:
        page.notice(f"There is no score under {attack}: {cell.reason}")
        return
    over = f"{len(entry.attacked)} training seeds" if len(entry.attacked) > 1 else "episodes, for one training seed"
    if entry.shares_weights:
        over = "episodes, and the seeds of each part that has several, because its runs share weights"
    score = f"{board.unit} {tables.number(cell.estimate, tables.digits(board))} under {attack}"
    interval = f"The 95% interval is over {over}." if cell.estimate.interval else "One episode gives no interval."
    page.lead(" ".join([f"{score}.", interval, *interval_notes([board.example])]))
    if len(seeds := sorted({result.seed for result in cell.results})) > 1:
        page.notes([f"Runs from the evaluation seeds {', '.join(map(str, seeds))} are pooled."])
    if doubts := [*score_flags(board, cell.results), *entry_flags(board, entry)]:
        explained = (f"{flag}: {MEANINGS[flag]}" if flag in MEANINGS else flag for flag in doubts)
        page.notice("Reasons to doubt this score:", [*dict.fromkeys(explained)])

    page.heading("Returns")
    returns = [value for result in cell.results for value in result.returns or ()]
    count = f"{len(returns):,} episode{'s' * (len(returns) > 1)}"
    early = "" if (share := ended_early(cell.results)) is None else f" {share:.0%} ended before their time."
    page.notes([f"{count}, from {min(returns):.5g} to {max(returns):.5g}. The line is their mean.{early}"])
    with st.container(width=640):
        charts.histogram(returns)
    _members(cell)
    _trace(cell)
    _video(cell, folders)
    origins(board, entry, cell.results)


def origins(board: Board, entry: Entry, results: Sequence[Result]) -> None:
    page.heading("Reproduce it")
    st.code("\n".join(map(repeating, results)), "bash", wrap_lines=True)
    if training := [*dict.fromkeys(line for result in results for line in details.training_commands(result))]:
        page.notes(
            ["A result stays on the board although its weights may not be bundled. This trains any that you lack:"]
        )
        st.code("\n".join(training), "bash", wrap_lines=True)
    page.heading("Provenance")
    page.table(details.provenance(results))
    if results[0].returns:
        page.heading("Cite it")
        st.code(details.citation(board, entry, results), None, wrap_lines=True)


def _members(cell: Score) -> None:
    found = [(result, table) for result in cell.results if (table := details.members(result))]
    if found:
        page.heading("How the attack was chosen")
    for result, table in found:
        page.notes([*[f"Against {result.agent} + {result.defense}:"] * (len(found) > 1), table.caption])
        page.table(table)


def _trace(cell: Score) -> None:
    page.heading("One episode")
    trace: Trace | None = next((result.trace for result in cell.results if result.trace), None)
    if trace is None:
        advice = "To plot the true and attacked states, add --trace to the command below. Images have no trace."
        images = ATARI in cell.results[0].provenance.versions
        page.notes(["This task's observations are images, and images have no trace." if images else advice])
        return
    size, count = len(trace.true[0]), len(trace.true)
    moved = [sum(abs(a[i] - b[i]) for a, b in zip(trace.true, trace.delivered, strict=True)) for i in range(size)]
    hidden = (i for i in range(size) if moved[i] and not any(row[i] for row in trace.delivered[1:]))
    left, right = st.columns([1, 3])
    with left:
        dimension = address.one("Dimension", "dimension", range(size), usual=next(hidden, None))
    with right:
        start, end = address.span("Steps", "steps", count, (0, min(count, FIRST_STEPS)))
    if start == end:
        page.notes(["That range holds no step."])
        return
    parts = {"True": trace.true, "Attacked": trace.delivered}
    parts |= {} if trace.estimate == trace.delivered else {"What the policy saw": trace.estimate}
    series = [
        Series(name, name, [Point(step, steps[step][dimension]) for step in range(start, end)])
        for name, steps in parts.items()
    ]
    figure = Figure(cell.results[0].label, "The first episode", "Step", f"Dimension {dimension}", series, False)
    charts.lines(figure, 260, from_zero=False)
    page.downloads("episode", figure=figure)


def _video(cell: Score, folders: Sequence[Path]) -> None:
    page.heading("The worst episode")
    for result in sorted((each for each in cell.results if each.returns), key=lambda each: min(each.returns or ())):
        if path := videos.find(result, folders):
            st.image(f"data:image/webp;base64,{b64encode(path.read_bytes()).decode()}")  # as bytes, it would not move
            page.notes([f"Episode {videos.worst_episode(result)} of {result.agent} + {result.defense}: {path}"])
            return
    page.notes(["To watch it beside the same start unattacked, add --video to the command below."])
