"""Plain words for the terms and marks that a view uses."""

from collections.abc import Iterable, Sequence

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.titles import described
from robustbench_rl.board.web.markup import safe, tag
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import names

MAX_ATTACKS = 20
EVERYWHERE = ("Entry", "[low, high]", "!")
OF_RANKINGS = ("Trained on", "Clean", "Blind baseline", "Ties", "Breaking point", "ε, eps", "Certificate", "σ")
PROTOCOLS = {
    "strict": "The victim is told only which sensors are hidden, and its first observation is attacked too.",
    "paper": "The DMBP paper's rules: a defense may be told the attack's size, and the first observation is true.",
}
GENERAL = {
    "Entry": "An agent + a defense. Together they are the victim of an attack.",
    "Clean": "The score when nothing is changed.",
    "[low, high]": "A 95% interval, over training seeds or else over episodes. It allows for rare failures.",
    "Trained on": "An entry either learned in the simulator, or had only a dataset of recorded episodes.",
    "!": "A flag, which is a reason to doubt a score. The notes above say what each one means.",
    "ε, eps": "An attack's budget, which is how much it may change the observations.",
    "Blind baseline": "An agent that ignores its observations. An entry that does no better has learned nothing.",
    "Ties": "Two scores tie, or are within noise, if their intervals overlap. Their order may then be chance.",
    "Breaking point": "The smallest budget at which over half of the clean return is lost.",
    "Interquartile mean": "The mean of the middle half of a defense's scores, one for each task.",
    "Certificate": "A proved lower bound on the return, under every attack within a budget, called its radius.",
    "σ": "The standard deviation of the noise that a smoothed victim adds to its own observations.",
    "Band": "The method by which a certificate allows for having seen only so many episodes, and its confidence.",
}


def explain(
    general: Iterable[str], entries: Iterable[Entry], boards: Sequence[Board] = (), attacks: Iterable[str] = ()
) -> str:
    """These general terms and the usual ones, and then the attacks, protocol and defenses that are on screen."""
    wanted = {*EVERYWHERE, *general}
    meanings = {name: words for name, words in GENERAL.items() if name in wanted} | _attacks(boards, sorted(attacks))
    meanings |= {f"The {board.protocol} protocol": PROTOCOLS[board.protocol] for board in boards}
    defenses = {name: each.example for each in entries if each.defended for name in names(each.example.defense)}
    found = (described("defense", name, example) for name, example in sorted(defenses.items()))
    meanings |= {each.title: f"{each.summary}." for each in found if each.summary}
    lines = (f'<p class="rb-note">{tag("b", term)}: {safe(meaning)}</p>' for term, meaning in meanings.items())
    return f'<h3 class="rb-heading">What the terms mean</h3><div class="rb-terms">{"".join(lines)}</div>'


def _attacks(boards: Sequence[Board], columns: Sequence[str]) -> dict[str, str]:
    """Each attack once, whatever its size."""
    results = [board.columns[name] for board in boards for name in columns if name in board.columns]
    by_name = grouped((each for each in results if not each.threat.harmless), lambda each: "+".join(names(each.attack)))
    found = {}
    for name, alike in sorted(by_name.items())[:MAX_ATTACKS]:
        summary = described("attack", name, alike[0]).summary
        allowed = dict.fromkeys(each.threat.perturbation.rule for each in alike)
        found[name] = " ".join([*[f"{summary}."] * bool(summary), *allowed])
    return found
