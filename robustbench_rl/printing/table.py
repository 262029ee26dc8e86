"""The table that `run` prints: attacks down the side, defenses across."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from robustbench_rl.board.doubts import doubts
from robustbench_rl.board.worst_case import worst_case
from robustbench_rl.grouping import grouped
from robustbench_rl.store.limits import limits
from robustbench_rl.store.naming import spec_names
from robustbench_rl.store.rounding import decimals, with_interval
from robustbench_rl.store.schema import Result

MAX_COLUMNS = 3


def brief(result: Result) -> str:
    """The score (the return, where there are no references) and its interval; or why there is none."""
    if result.mean is None:
        return result.status
    values, raw = (result.mean, *(limits(result).clip(result.ci95) if result.ci95 else ())), result.score is None
    mean, *interval = (value if raw else result.normalized(value) or 0.0 for value in values)
    return with_interval(mean, interval, decimals(result.returns or []) if raw else 1) + (" !" if result.flags else "")


def tables(results: Sequence[Result], certificates: Sequence[Result] = ()) -> Iterator[RenderableType]:
    """One table for each task, agent and setting, followed by the reasons for its gaps and flags."""
    groups = grouped(results, lambda r: (r.task, r.agent, r.protocol, r.seed, r.episodes))
    doubted = doubts([*results, *certificates])
    agents, names = spec_names(results, "agent"), spec_names(results, "defense")
    for (task, agent, protocol, seed, episodes), group in groups.items():
        yield Text(f"\n{agents[agent]} on {task}", style="bold")
        references = group[0].provenance.references
        measure = "Normalised score" if references else "Mean return"
        spread = f" [95% interval] over {episodes:,} episodes" if episodes > 1 else " of one episode"
        yield Text(f"{measure}{spread}; protocol {protocol}, seed {seed}")
        defenses = list(dict.fromkeys(result.defense for result in group))
        for first in range(0, len(defenses), MAX_COLUMNS):
            yield _table(group, defenses[first : first + MAX_COLUMNS], names)
        if references:
            scale = f"0 and 100 are returns of {references.low:.0f} and {references.high:.0f}: {references.source}."
            yield Text(scale, style="dim")
        else:
            yield Text("These are raw returns, because the task has no reference scores.", style="dim")
        yield from _notes(group, names)
        members = {id(result) for result in group}
        for doubt in doubted:
            if id(doubt.result) in members:
                cell = f"{names[doubt.result.defense]} under {doubt.result.attack}"
                yield Text(f"! {doubt.name} ({cell}): {doubt.detail}")


def _table(group: Sequence[Result], defenses: Sequence[str], names: Mapping[str, str]) -> Table:
    cells = {(result.attack, result.defense): result for result in group}
    attacks = list(dict.fromkeys(result.attack for result in group))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("attack \\ defense", overflow="fold")
    for defense in defenses:
        table.add_column(Text(names[defense]), justify="right", overflow="fold")
    for attack in attacks:
        row = (cells.get((attack, defense)) for defense in defenses)
        table.add_row(Text(attack), *(Text(brief(result) if result else "") for result in row))
    standard = group[0].provenance.standard_attacks
    if len(standard) > 1 and set(standard) <= set(attacks):
        worst = (_worst([cells.get((attack, defense)) for attack in standard]) for defense in defenses)
        table.add_row("worst standard attack", *map(Text, worst), style="bold")
    return table


def _worst(results: Sequence[Result | None]) -> str:
    if not (worst := worst_case(results, blind=any(result.provenance.blind for result in results if result))):
        return "incomplete"
    return brief(worst.lowest) + (" (waiver)" if worst.waiver else "")


def _notes(group: Sequence[Result], names: Mapping[str, str]) -> Iterator[Text]:
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for result in group:
        if (attacker := result.provenance.attacker) and attacker.winner:
            notes[f"strongest member: {attacker.winner}"].append(f"{names[result.defense]} under {result.attack}")
        for note in [f"{result.status}: {result.reason}"] if result.reason else [f"! {f}" for f in result.flags]:
            notes[note].append(f"{names[result.defense]} under {result.attack}")
    for note, cells in notes.items():
        yield Text(f"{note} ({cells[0] if len(cells) == 1 else f'{len(cells)} cells'})")
