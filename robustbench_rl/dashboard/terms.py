"""Plain words for the terms and marks that a view uses."""

import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.dashboard import page
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import names

MAX_ATTACKS = 20
EVERYWHERE = ("Entry", "[low, high]", "!")
GENERAL = {
    "Entry": "An agent + a defense. Together they are the victim of an attack.",
    "Clean": "The score when nothing is changed.",
    "[low, high]": "A 95% interval. It allows for failures too rare to have been seen, so it may be lopsided.",
    "Trained on": "An entry either learned in the simulator, or had only a dataset of recorded episodes.",
    "!": "A flag, which is a reason to doubt a score. The notes above say what each one means.",
    "ε, eps": "An attack's budget, which is how much it may change the observations.",
    "Blind baseline": "An agent that ignores its observations. An entry that does no better has learned nothing.",
    "Within noise": "Two scores' intervals overlap, so their order may be chance.",
    "Bold": "The best score, and those within noise of it.",
    "Interquartile mean": "The mean of the middle half of a defense's scores, one for each task.",
    "Certificate": "A proved lower bound on the return, under every attack within a budget, called its radius.",
    "σ": "The standard deviation of the noise that a smoothed victim adds to its own observations.",
    "Band": "The method by which a certificate allows for having seen only so many episodes, and its confidence.",
}


@cache
def known() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("terms.toml").read_text(encoding="utf-8"))


def explain(
    general: Iterable[str], entries: Iterable[Entry], boards: Sequence[Board] = (), attacks: Iterable[str] = ()
) -> None:
    """These general terms and the usual ones, and then the attacks, protocol and defenses that are on screen."""
    wanted = {*EVERYWHERE, *general}
    meanings = {name: words for name, words in GENERAL.items() if name in wanted} | _attacks(boards, sorted(attacks))
    meanings |= {f"The {board.protocol} protocol": known()["protocols"][board.protocol] for board in boards}
    defenses = {link.partition(":")[0] for entry in entries for link in entry.defense.split("+")}
    page.terms(meanings | {name: words for name, words in known()["defenses"].items() if name in defenses})


def _attacks(boards: Sequence[Board], columns: Sequence[str]) -> dict[str, str]:
    """Each attack once, whatever its size."""
    threats = [(name, board.columns[name].threat) for board in boards for name in columns if name in board.columns]
    by_name = grouped((each for each in threats if not each[1].harmless), lambda each: "+".join(names(each[0])))
    found = {}
    for name, alike in sorted(by_name.items())[:MAX_ATTACKS]:
        allowed = dict.fromkeys(threat.perturbation.rule for _, threat in alike)
        found[name] = " ".join(filter(None, [known()["attacks"].get(name), *allowed]))
    return found
