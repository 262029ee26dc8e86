"""Our scores beside those that papers report. Theirs are never ranked, and always labelled."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point, episode_range, setting
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, entry_flags, flag_notes, flagged
from robustbench_rl.board.sources import published
from robustbench_rl.board.tables import Item, Table, measured, point_record
from robustbench_rl.board.units import as_return
from robustbench_rl.registry.specs import names, without

PPO_SIZES = {"hopper": 0.075, "walker2d": 0.05, "halfcheetah": 0.15, "ant": 0.15}
PPO_ATTACKS = ("uniform", "minq", "pgd", "rs", "sa-rl", "pa-ad", "offset", "auto")
NEAREST = {"bc": "bcq"}
"""For an agent that a paper lacks: the one of its own that is most like it."""


def ppo_attacks(task: str) -> list[str]:
    return [f"{name}:eps={PPO_SIZES[task]},units=policy-std" for name in PPO_ATTACKS if task in PPO_SIZES]


def _unless_ablated(defense: str) -> str:
    return "+".join(names(defense)) if without(defense, "history", "network", "unroll") == defense else defense


@dataclass(frozen=True)
class Paper:
    name: str
    file: str
    label: str
    """For its figures."""
    normalised: bool
    """Whether they are normalised scores, or else returns."""
    method: Callable[[str], str]
    """What its file would call a defense of ours."""
    attacks: Callable[[str], list[str]]
    """On a task, those that show any entry in its table, whether or not it has figures for that entry."""
    differences: Sequence[str]

    @property
    def unit(self) -> str:
        return "Normalised score" if self.normalised else "Mean return"


DMBP = Paper(
    "the DMBP paper (Yang and Xu, ICLR 2024)",
    "reported/dmbp-yang-xu-2024.csv",
    "Reported by its authors, on other data",
    normalised=True,
    method=_unless_ablated,
    attacks=lambda _: [],
    differences=(
        "Data: the paper trains on D4RL's datasets, in the older mujoco-py environments. Our locomotion datasets "
        "follow D4RL's recipes with our own SAC, in Gymnasium's v5 environments, and are a fifth of the size or more. "
        "Our Adroit data comes from DAPG's policies. Our Kitchen data comes from a policy that only opens the "
        "microwave, which scores 25.",
        "Size: the paper's agents train for a million updates or more, and its denoiser for 300,000. The Training "
        "column gives ours.",
        "Evaluation: the paper's denoiser sees four true states at the start and, under MAD, remembers the mean of all "
        "the attacker's candidates. Here it sees only what is delivered. Under strict, the first observation is "
        "attacked too, and the denoiser is not told the attack's size.",
        "Spread: theirs is ± a standard deviation over 100 episodes of five checkpoints, from its Tables 6 to 9.",
        "The paper takes no gradient through the denoiser, so it has no figure for pgd.",
    ),
)
ROBUST_PPO = Paper(
    "the papers on robust PPO (Zhang et al. 2021, Liang et al. 2022)",
    "reported/robust-ppo-zhang-2021-liang-2022.csv",
    "Reported by its authors, on older environments",
    normalised=False,
    method=lambda defense: without(defense, "preset"),
    attacks=ppo_attacks,
    differences=(
        "Attacks: each is an ℓ∞ error at each step, in the policy's own stds. none, uniform, minq and pgd stand for "
        "the papers' Natural, Random, Critic and MAD. The papers have no offset or auto. WocaR's figures are under its "
        "authors' strongest attack, so they stand beside auto.",
        "Our attacks are stand-ins, written for this project: they search in other ways than the authors' own and at "
        "other costs, so a gap between two rows may come from the attack, and not from the agent.",
        "Environments: the authors use the -v2 environments of mujoco-py, and we use Gymnasium's v5.",
        "Selection: ATLA's repository gives the median of 21 agents, and its ATLA has an LSTM.",
    ),
)


class Reported(NamedTuple):
    value: float
    std: float | None
    table: str | None


Figures = dict[str, dict[str, Reported]]
"""By source, and then by attack."""


class Row(NamedTuple):
    entry: Entry
    """Over the training seeds that have been attacked in the paper's way."""
    ours: dict[str, Point]
    theirs: Figures


class Comparison(NamedTuple):
    paper: Paper
    attacks: list[str]
    rows: list[Row]


@cache
def _figures(paper: Paper) -> dict[tuple[str, str, str], Figures]:
    found: dict[tuple[str, str, str], Figures] = {}
    with (published() / paper.file).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            std = float(row["std"]) if "std" in row else None
            for agent in row.get("agents", row.get("agent", "")).split():
                sources = found.setdefault((row["task"], agent, row["defense"]), {})
                figure = Reported(float(row["score" if paper.normalised else "return"]), std, row.get("table"))
                sources.setdefault(row.get("source", paper.label), {})[row["attack"]] = figure
    return found


@lru_cache(maxsize=128)
def comparison(board: Board) -> Comparison | None:
    """With the paper that reports on this task, if any entry here has a counterpart in it."""
    task = board.task.partition(":")[0]
    for paper in (ROBUST_PPO, DMBP) if board.references else ():
        known = (each for key, sources in _figures(paper).items() if key[0] == task for each in sources.values())
        attacks = paper.attacks(task) or sorted({name for each in known for name in each} - {"none"})
        if attacks and (rows := _rows(board, paper, task, attacks)):
            return Comparison(paper, [name for name in ("none", *attacks) if any(name in r.ours for r in rows)], rows)
    return None


def _rows(board: Board, paper: Paper, task: str, attacks: list[str]) -> list[Row]:
    rows = {}
    for whole in sorted(board.entries, key=lambda entry: entry.order):
        (agent, defense), *pooled = whole.specs
        theirs = {} if pooled else _counterpart(paper, task, without(agent, "preset", "memory"), defense)
        entry = whole.under(attacks)
        doubts = (*entry_flags(board, entry), *[SEEDS_LEFT_OUT] * (len(entry.attacked) < len(whole.attacked)))
        cells = (flagged(board, entry, name) for name in ("none", *attacks))
        points = (Point.scored(board, cell) for cell in cells if cell.estimate)
        ours = {each.label: replace(_in_unit(board, paper, each), flags=each.flags + doubts) for each in points}
        if ours and (theirs or whole.met(paper.attacks(task))):
            rows[whole] = Row(entry, ours, theirs)
    return [rows[entry] for entry in board.lineup(rows, {entry for entry in rows if len(rows[entry].ours) > 1})]


def _counterpart(paper: Paper, task: str, agent: str, defense: str) -> Figures:
    nearest = NEAREST.get(agent, agent)
    figures = _figures(paper).get((task, nearest, paper.method(defense)), {})
    return {source + f", for {nearest.upper()}" * (nearest != agent): each for source, each in figures.items()}


def _in_unit(board: Board, paper: Paper, point: Point) -> Point:
    raw = partial(as_return, None if paper.normalised else board.references)
    return replace(point, y=raw(point.y), interval=point.interval and (raw(point.interval[0]), raw(point.interval[1])))


def table(board: Board, compared: Comparison) -> Table:
    (paper, attacks, rows), places = compared, int(compared.paper.normalised)
    caption = f"{paper.unit} [95% interval]. A row with another source than ours is not like for like with ours."
    header = ["Entry", "Source", *("Clean" if name == "none" else name for name in attacks), "Training"]
    made = Table(f"{board.title}: against {paper.name}", caption, header, notes=[*paper.differences])
    for entry, ours, theirs in rows:
        cells = (measured(ours[a], places) if a in ours else made.gap(entry.cell(a).reason or "") for a in attacks)
        runs, count = [run for name in ours for run in flagged(board, entry, name).results], entry.training_seeds
        sample = f"({count} seed{'s' * (count > 1)}, {episode_range(runs)} episodes)"
        made.rows.append([Item(entry.title), Item("ours", interval=sample), *cells, Item(entry.budget)])
        about = setting(board) | entry.record | {"unit": paper.unit, "training_seeds": entry.training_seeds}
        made.records += [
            about | {"source": "ours", "attack": a, "value": p.y} | point_record(p) for a, p in ours.items()
        ]
        for source, figures in theirs.items():
            made.rows.append(
                [Item(entry.title), Item(source), *(_item(figures.get(a), places) for a in attacks), Item("")]
            )
            for attack, each in figures.items():
                values = {"reported": each.value, "reported_std": each.std, "reported_table": each.table}
                made.records.append(about | {"source": source, "attack": attack} | values)
    made.notes += [*flag_notes(made.doubts), "Our intervals are over training seeds or, with one seed, over episodes."]
    return made


def _item(figure: Reported | None, places: int) -> Item:
    if not figure:
        return Item("", "number")
    return Item(f"{figure.value:.{places}f}", "number", "" if figure.std is None else f"± {figure.std:.{places}f}")
