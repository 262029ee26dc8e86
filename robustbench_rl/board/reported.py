"""Our scores beside those that the DMBP paper reports. Those are never ranked, and always labelled."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point, setting
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import entry_flags, flag_notes
from robustbench_rl.board.sources import published
from robustbench_rl.board.tables import NAMES, Item, Table, measured, names, point_record
from robustbench_rl.registry import specs

FILE = "reported/dmbp-yang-xu-2024.csv"
ABLATED = ("history", "network", "unroll")
LABEL = "Reported by its authors, on other data"
DIFFERENCES = (
    "Data: the paper trains on D4RL's datasets, in the older mujoco-py environments. Our locomotion datasets follow "
    "D4RL's recipes with our own SAC, in Gymnasium's v5 environments, and are a fifth of the size or more.",
    "Size: the paper's agents train for a million updates or more, and its denoiser for 300,000. The Training column "
    "gives ours.",
    "Evaluation: the paper's denoiser sees four true states at the start and, under MAD, remembers the mean of all "
    "the attacker's candidates. Here it sees only what is delivered. Under strict, the first observation is attacked "
    "too, and the denoiser is not told the attack's size.",
    "Spread: theirs is a standard deviation over 100 episodes of five checkpoints. Ours is a 95% interval of the mean.",
    "The paper takes no gradient through the denoiser, so it has no figure for pgd.",
)


@dataclass(frozen=True)
class Comparison:
    entry: Entry
    attack: str
    ours: Point
    score: float
    std: float
    table: str


@cache
def _figures() -> dict[tuple[str, str, str], list[dict[str, str]]]:
    found: dict[tuple[str, str, str], list[dict[str, str]]] = {}
    with (published() / FILE).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            found.setdefault((row["task"], row["agent"], row["defense"]), []).append(row)
    return found


@lru_cache(maxsize=64)
def comparisons(board: Board) -> list[Comparison]:
    return list(_comparisons(board)) if has_figures(board) else []


def has_figures(board: Board) -> bool:
    return bool(board.references) and any(task == board.task.partition(":")[0] for task, _, _ in _figures())


def _comparisons(board: Board) -> Iterator[Comparison]:
    """Only the methods that the paper has compare: no chain of defenses, and none of its ablations."""
    for entry in sorted(board.entries, key=lambda entry: entry.order):
        (agent, defense), *pooled = entry.specs
        key = board.task.partition(":")[0], specs.without(agent, "preset"), "+".join(specs.names(defense))
        for row in () if pooled or specs.without(defense, *ABLATED) != defense else _figures().get(key, ()):
            if (cell := entry.cell(attack := row["attack"])).estimate:
                ours = Point.scored(board, cell, 0, attack)
                ours = replace(ours, flags=ours.flags + entry_flags(board, entry))
                yield Comparison(entry, attack, ours, float(row["score"]), float(row["std"]), row["table"])


def table(board: Board, shown: list[Comparison]) -> Table:
    caption = "Normalised scores. The paper is Yang and Xu, ICLR 2024. The two columns are not like for like."
    header = [*NAMES, "Attack", "Ours [95% interval]", f"{LABEL} ± std", "Its table", "Training"]
    made = Table(f"{board.title}: against the DMBP paper", caption, header, notes=[*DIFFERENCES])
    for each in shown:
        attack, theirs = "Clean" if each.attack == board.clean else each.attack, f"{each.score:.1f}"
        made.rows.append(
            [
                *names(each.entry),
                Item(attack),
                measured(each.ours, 1),
                Item(theirs, "number", f"± {each.std:.1f}"),
                Item(each.table),
                Item(each.entry.budget),
            ]
        )
        about = setting(board) | each.entry.record | {"attack": each.attack}
        more = point_record(each.ours) | {"reported_std": each.std, "reported_table": each.table}
        more |= {"training": each.entry.budget, "unit": board.unit}
        values = {"value": each.ours.y, "reported_by_its_authors_on_other_data": each.score}
        made.records.append(about | values | more)
    made.notes += flag_notes(made.doubts)
    return made.trimmed()
