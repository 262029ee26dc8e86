"""Plain words for the terms and marks that a view uses."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.grouping import grouped
from robustbench_rl.store.schema import MeasuredThreat

MAX_ATTACKS = 20
GENERAL = {
    "Entry": "An agent + a defense. Together they are the victim of an attack.",
    "Clean": "The score when nothing is changed.",
    "±": "Half of a 95% interval. Where that would pass the task's bounds, both ends are given, as in [0, 3].",
    "!": "A flag, which is a reason to doubt a score. The notes above say what each one means.",
    "ε, eps": "An attack's budget, which is how much it may change the observations.",
    "Blind baseline": "An agent that ignores its observations. An entry that does no better has learned nothing.",
    "Within noise of": "The ranks that do not differ from this one at the 5% level. Their order may be chance.",
    "Within noise": "Two scores do not differ at the 5% level, so their order may be chance.",
    "Interquartile mean": "The mean of the middle half of a defense's scores, one for each task.",
    "Certificate": "A proved lower bound on the return, under every attack within a budget, called its radius.",
    "σ": "The standard deviation of the noise that a smoothed victim adds to its own observations.",
    "Band": "The method by which a certificate allows for having seen only so many episodes, and its confidence.",
}
UNITS = {"raw": "", "std": ", in standard deviations of the dataset", "policy-std": ", in the policy's own scale"}


@cache
def known() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("terms.toml").read_text(encoding="utf-8"))


def general(*names: str) -> dict[str, str]:
    return {name: GENERAL[name] for name in names}


def protocol(board: Board) -> dict[str, str]:
    return {f"The {board.protocol} protocol": known()["protocols"][board.protocol]}


def defenses(entries: Iterable[Entry]) -> dict[str, str]:
    names = {link.partition(":")[0] for entry in entries for link in entry.defense.split("+")}
    return {name: words for name, words in known()["defenses"].items() if name in names}


def attacks(board: Board, columns: Iterable[str]) -> dict[str, str]:
    """Each attack once, whatever its size."""
    threats = [(name, board.columns[name].threat) for name in columns if name in board.columns]
    by_name = grouped((each for each in threats if each[1].kind != "none"), lambda each: each[0].partition(":")[0])
    found = {}
    for name, alike in sorted(by_name.items())[:MAX_ATTACKS]:
        allowed = dict.fromkeys(_allowed(threat) for _, threat in alike)
        found[name] = " ".join(filter(None, [known()["attacks"].get(name), *allowed]))
    return found


def _allowed(threat: MeasuredThreat) -> str:
    if threat.kind == "mask":
        return "As many as dims dimensions of the observation read zero."
    if threat.kind == "gaussian":
        return f"The standard deviation is ε{UNITS[threat.units]}."
    if threat.norm == "linf":
        return f"No dimension changes by more than ε at a step (ℓ∞){UNITS[threat.units]}."
    what = "Each step's change has" if threat.per == "step" else "All of an episode's changes together have"
    return f"{what} a length of at most ε (ℓ₂){UNITS[threat.units]}."
