"""The part of an entry's view that shows how it fails under one attack."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from robustbench_rl.board import details, episodes
from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.flags import MEANINGS, SHORT_RUN, entry_flags, flagged
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import interval_notes
from robustbench_rl.dashboard import address, charts, page
from robustbench_rl.store import videos
from robustbench_rl.store.commands import repeating
from robustbench_rl.store.schema import Result

LAST_STEPS, MAX_SENSORS = 150, 24
ROUNDING = (
    "On one machine, this repeats its returns exactly. Another machine or release rounds differently, and a simulator "
    "magnifies that, so expect a score within the interval, and not the same digits."
)
ATARI = "ale-py"


def show(board: Board, entry: Entry, folders: Sequence[Path]) -> Sequence[Result]:
    """Draw it, and return the results that it rests on."""
    page.heading("How it fails")
    offered = entry.columns | ({address.asked("under")} & board.columns.keys())  # it outlasts a change of entry
    attacks, usual = sorted(filter(None, offered), key=board.column_order), episodes.breaking_attack(board, entry)
    with st.container(width=420):
        attack = address.one("Under", "under", attacks, shown=rounded, usual=usual, resets=["dimension", "steps"])
    if (cell := flagged(board, entry, attack)).estimate is None:
        page.notice(f"There is no score under {rounded(attack)}: {cell.reason}")
        return []
    page.lead(" ".join(episodes.explanation(board, entry, cell)))
    seeds = len(entry.under([attack]).attacked)
    over = f"{seeds} training seeds" if seeds > 1 else "episodes, for one training seed"
    if entry.shares_weights:
        over = "episodes, and the seeds of each part that has several, because its runs share weights"
    said = [f"The 95% interval is over {over}." if cell.estimate.interval else "One episode gives no interval."]
    if len(pooled := sorted({result.seed for result in cell.results})) > 1:
        said.append(f"Runs from the evaluation seeds {', '.join(map(str, pooled))} are pooled.")
    page.notes([" ".join([*said, *interval_notes([board.example])])])
    if doubts := [*cell.doubts, *[SHORT_RUN] * board.is_short(cell.results), *entry_flags(board, entry)]:
        explained = (f"{flag}: {MEANINGS[flag]}" if flag in MEANINGS else flag for flag in doubts)
        page.notice("Reasons to doubt this score:", [*dict.fromkeys(explained)])
    runs = episodes.same_weights(board, cell.results)
    _trace(runs, cell.results[0])
    _video(cell, [run for run in runs if run.attack == cell.results[0].attack], folders)
    page.heading("Returns")
    returns = [value for result in cell.results for value in result.returns or ()]
    count = f"{len(returns):,} episode{'s' * (len(returns) > 1)}"
    page.notes([f"{count}, from {min(returns):.5g} to {max(returns):.5g}. The line is their mean."])
    with st.container(width=640):
        charts.histogram(returns)
    _members(cell)
    return cell.results


def origins(board: Board, entry: Entry, results: Sequence[Result]) -> None:
    page.heading("Reproduce it")
    st.code("\n".join(map(repeating, results)), "bash", wrap_lines=True)
    page.notes([ROUNDING])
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
    for result, table in found:
        with st.expander("How the attack was chosen"):
            page.notes([*[f"Against {result.agent} + {result.defense}:"] * (len(found) > 1), table.caption])
            page.table(table)


def _trace(runs: Sequence[Result], example: Result) -> None:
    if not (episode := episodes.TracedEpisode.among(runs, example.attack)):
        if ATARI in example.provenance.versions:
            page.notes(["This task's observations are images, and images have no trace."])
            return
        traced = ", ".join(sorted({rounded(run.attack) for run in runs if run.trace}))
        others = [f"These weights have a trace under: {traced}."] * bool(traced)
        page.notes(["To plot the errors beside the clean episode, run this and reload the page:", *others])
        st.code(f"{repeating(example)} --attack none --trace --video", "bash", wrap_lines=True)
        return
    sensors, length = episode.sensors, len(episode.trace.true)
    count = max(length, len(episode.unattacked))
    left, right = st.columns([1, 2])
    with left:
        usual = episode.telling_sensor()
        sensor = address.one("Sensor", "dimension", range(len(sensors)), shown=sensors.__getitem__, usual=usual)
    with right:
        steps = range(*address.span("Steps", "steps", count, (max(0, length - LAST_STEPS), min(count, length + 20))))
    if not steps:
        page.notes(["That range holds no step."])
        return
    errors = {name: episode.errors(i) for i, name in enumerate(sensors)}
    largest = sorted(errors, key=lambda name: -sum(map(abs, errors[name])))[:MAX_SENSORS]
    page.notes([f"{episode.outcome} The colours are the errors: what each sensor delivered, less its true value."])
    charts.errors({name: values for name, values in errors.items() if name in largest}, steps)
    charts.lines(figure := episode.figure(sensor, steps), 220)
    page.downloads("episode", figures=[figure])


def _video(cell: Score, runs: Sequence[Result], folders: Sequence[Path]) -> None:
    """The worst episode that has one, which says so if another was worse."""
    for run in sorted(runs, key=lambda each: min(each.returns or ())):
        for path in videos.named_for(run, folders):
            if videos.shows(path, run):
                own, worst = min(run.returns or ()), min(min(each.returns or ()) for each in cell.results)
                page.heading("The worst episode" if own <= worst else "The worst episode that has a video")
                st.image(f"data:image/webp;base64,{b64encode(path.read_bytes()).decode()}")  # bytes would not move
                worse = f" The worst of all returns {worst:.5g}." * (own > worst)
                page.notes([f"Episode {videos.worst_episode(run)} returns {own:.5g}.{worse}", str(path)])
                return
            if not any(videos.shows(path, other) for other in runs):
                page.notice(f"{path} is damaged, or shows other returns. Make it again with --video.")
    page.notes(["To watch the worst episode beside the same start unattacked, add --video to the command below."])
