"""The table of the papers on robust PPO, in their units, with the returns that their authors report."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point, setting
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, entry_flags, flag_notes
from robustbench_rl.board.sources import published
from robustbench_rl.board.tables import Item, Table, measured, point_record
from robustbench_rl.registry.specs import without

FILE = "reported/robust-ppo-zhang-2021-liang-2022.csv"
LABEL = "Reported by its authors, on older environments"
UNIT = "Mean return"
SIZES = {"hopper": 0.075, "walker2d": 0.05, "halfcheetah": 0.15, "ant": 0.15}
ATTACKS = ("uniform", "minq", "pgd", "rs", "sa-rl", "pa-ad", "offset", "auto")
DIFFERENCES = (
    "Attacks: none, uniform, minq and pgd stand for the papers' Natural, Random, Critic and MAD. The papers have no "
    "offset or auto. WocaR's figures are under its authors' strongest attack, so they stand beside auto.",
    "Environments: the authors use the -v2 environments of mujoco-py, and we use Gymnasium's v5.",
    "Selection: ATLA's repository gives the median of 21 agents, and its ATLA has an LSTM. Our intervals are over "
    "episodes or, with several training seeds, over seeds.",
)


@dataclass(frozen=True)
class Row:
    entry: Entry
    """Over the training seeds that have been attacked in the papers' way."""
    ours: dict[str, Point]
    """Returns, by attack."""
    theirs: dict[str, dict[str, float]]
    """By source, and then by attack."""


def columns(task: str) -> list[str]:
    return ["none", *(f"{name}:eps={SIZES[task]},units=policy-std" for name in ATTACKS)]


@cache
def _figures() -> dict[tuple[str, str, str], dict[str, dict[str, float]]]:
    found: dict[tuple[str, str, str], dict[str, dict[str, float]]] = {}
    with (published() / FILE).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            for agent in row["agents"].split():
                sources = found.setdefault((row["task"], agent, row["defense"]), {})
                sources.setdefault(row["source"], {})[row["attack"]] = float(row["return"])
    return found


@lru_cache(maxsize=64)
def rows(board: Board) -> list[Row]:
    """Each entry that has a score under one of the papers' attacks, or that the authors report on."""
    return list(_rows(board)) if board.task in SIZES else []


def _rows(board: Board) -> Iterator[Row]:
    clean, *attacks = columns(board.task)
    for whole in sorted(board.entries, key=lambda entry: entry.order):
        started = whole.met(attacks)
        entry = whole.only(started or whole.attacked)
        doubts = (*entry_flags(board, entry), *[SEEDS_LEFT_OUT] * (len(entry.attacked) < len(whole.attacked)))
        ours = {}
        for attack in (clean, *attacks):
            if (cell := entry.cell(attack)).estimate:
                point = _returns(board, Point.scored(board, cell, 0, attack))
                ours[attack] = replace(point, flags=point.flags + doubts)
        (agent, defense), *pooled = entry.specs
        theirs = (
            {} if pooled else _figures().get((board.task, without(agent, "preset"), without(defense, "preset")), {})
        )
        if ours and (started or theirs):
            yield Row(entry, ours, theirs)


def _returns(board: Board, point: Point) -> Point:
    """A board's scores are normalised, and the papers' are not."""
    if not board.references:
        return point
    low, scale = board.references.low, (board.references.high - board.references.low) / 100
    interval = point.interval and (low + scale * point.interval[0], low + scale * point.interval[1])
    return replace(point, y=low + scale * point.y, interval=interval)


def table(board: Board) -> Table:
    attacks = columns(board.task)
    caption = (
        f"Mean returns [95% interval], under an ℓ∞ error at each step of {SIZES[board.task]} of the policy's own stds. "
        "The rows that name a source are its authors' figures (Zhang et al. 2021, Liang et al. 2022), and are not "
        "like for like with ours."
    )
    made = Table(f"{board.title}: against the papers on robust PPO", caption, ["Entry", "Source", "Clean", *ATTACKS])
    made.notes += DIFFERENCES
    for row in rows(board):
        about = setting(board) | row.entry.record
        cells = (
            measured(row.ours[name], 0) if name in row.ours else made.gap(row.entry.cell(name).reason or "")
            for name in attacks
        )
        made.rows.append([Item(row.entry.label), Item("ours"), *cells])
        for name, point in row.ours.items():
            made.records.append(about | {"attack": name, "value": point.y} | point_record(point) | _tail("ours"))
        for source, figures in row.theirs.items():
            cells = (Item(f"{figures[name]:.0f}" if name in figures else "", "number") for name in attacks)
            made.rows.append([Item(row.entry.label), Item(source), *cells])
            for name, value in figures.items():
                made.records.append(about | {"attack": name, "reported_return": value} | _tail(source))
    made.notes += flag_notes(made.doubts)
    return made


def _tail(source: str) -> dict[str, str]:
    return {"unit": UNIT, "source": source}
