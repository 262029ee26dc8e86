"""The tables that the README and the pages of measurements hold. Each function gives a header and rows."""

from statistics import fmean

from generators.published import boards
from robustbench_rl.board import certified
from robustbench_rl.board.curves import NORMS
from robustbench_rl.board.ranking import standings
from robustbench_rl.board.tables import digits, number
from robustbench_rl.estimates import Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.printing.table import brief
from robustbench_rl.store.rounding import rounded_down

HOPPER = "hopper-medium-replay"
REPLAY = [HOPPER, "walker2d-medium-replay", "halfcheetah-medium-replay"]
GAUSSIAN = "gaussian:eps=0.1"


def estimate(task, agent, defense, attack, protocol="strict"):
    entries = boards()[task, protocol].entries
    return next((e.cell(attack).estimate for e in entries if (e.agent, e.defense) == (agent, defense)), None)


def shown(found, places=0):
    return str(number(found, places)) if found else "–"


def name(task):
    return task.partition("-")[0]


def sac():
    tasks = [name(task) for task in REPLAY]
    yield [f"`{task}`" for task in tasks]
    yield [shown(estimate(task, "sac", "none", "none"), 1) for task in tasks]


def proved(bound, places):
    return rounded_down(bound.at(bound.sigma), places) if bound else "–"


COLUMNS = ["Agent", "Defense", "Clean", "Worst standard attack", "Certified at τ = σ"]


def entries(task):
    """Each entry, and of the agents that see nothing, `random` and the best constant action."""
    board = boards()[task, "strict"]
    bounds, places = {each.entry.label: each for each in certified.certificates(board)}, digits(board)
    ranked = sorted(standings(board), key=lambda each: -each.clean.mean)
    constants = [each for each in ranked if each.entry.agent.startswith("constant")]
    for each in (each for each in ranked if each not in constants[1:]):
        scores = [shown(each.clean, places), shown(each.worst, places), proved(bounds.get(each.entry.label), places)]
        yield [f"`{each.entry.agent}`", f"`{each.entry.defense}`", *scores]


def highway():
    return [COLUMNS, *entries("highway")]


def atari():
    yield ["Task", *COLUMNS]
    for task in ("pong", "freeway", "bankheist"):
        yield from ([f"`{task}`", *row] for row in entries(task))


def cartpole():
    defenses = ("none", "gaussian-aug", "noisynet", "camp")
    yield ["Task", "Seeds", *(f"`{defense}`" for defense in defenses)]
    for task in ("cartpole-1", "cartpole-5"):
        seeds = max(len(entry.attacked) for entry in boards()[task, "strict"].entries)
        yield [f"`{task}`", seeds, *(shown(estimate(task, "dqn", defense, "pgd:eps=1")) for defense in defenses)]


def camp():
    radii = (0, 0.2, 0.4, 0.6)
    yield ["Preset", "Defense", "Seeds", *(f"τ = {radius}" for radius in radii)]
    found = [each for each in certified.certificates(boards()["cartpole-1", "strict"]) if each.sigma == 0.2]
    for names, seeds in sorted(grouped(found, lambda each: (each.entry.preset, each.entry.defense)).items()):
        bounds = (shown(Estimate([each.at(r) for each in seeds])) for r in radii)
        yield [*(f"`{name}`" for name in names), len(seeds), *bounds]


def camp_gains():
    """How far CAMP's mean bound is above each baseline's, at the same σ."""
    cases = [(baseline, sigmas) for baseline in ("gaussian-aug", "noisynet") for sigmas in (1, 2)]
    over = (f"Over `{name}`, τ = {'2' * (sigmas - 1)}σ" for name, sigmas in cases)
    yield ["Task", "Preset", "Defense", "σ", "Seeds", *over]
    for task in ("cartpole-1", "cartpole-5", "highway", "pong", "freeway", "bankheist"):
        found = certified.certificates(boards()[task, "strict"])
        for (scale, sigma), alike in sorted(grouped(found, lambda each: (each.entry.preset, each.sigma)).items()):
            by_name = grouped(alike, lambda each: each.entry.defense.partition(":")[0])
            for defense, seeds in grouped(by_name["camp"], lambda each: each.entry.defense).items():
                gains = (_gain(seeds, by_name.get(name), sigmas * sigma) for name, sigmas in cases)
                yield [f"`{task}`", f"`{scale}`", f"`{defense}`", f"{sigma:g}", len(seeds), *gains]


def _gain(ours, theirs, radius):
    if not theirs:
        return "–"
    ratio = fmean(each.at(radius) for each in ours) / fmean(each.at(radius) for each in theirs)
    return f"{ratio - 1:+z.0%}".replace("-", "−")


def _auto_cells():
    """For each first training seed: its clean result, and `auto` at the smallest raw budget that halves it, or else
    at the largest."""
    for board in boards().values():
        raw = (each for _, each in board.results if each.threat.units == "raw" and "effort=" not in each.attack)
        results = (each for each in raw if not any(used.seed for used in each.provenance.weights))
        ordered = sorted(results, key=lambda r: (r.agent, r.defense, r.threat.size or 0, -r.episodes))
        for same in grouped(ordered, lambda each: each.victim_identity).values():
            if found := [each for each in same if each.provenance.attacker and each.provenance.attacker.winner]:
                clean = next(each for each in same if (each.kind, each.attack) == ("run", "none"))
                yield clean, next((each for each in found if each.mean < clean.mean / 2), found[-1])


def _victim(result):
    return f"`{result.agent}`" + ("" if result.defense == "none" else f" + `{result.defense}`") + f", `{result.task}`"


def auto_scores():
    """For the one training seed that was attacked."""
    yield ["Victim", "ε", "Budget", "Clean", "`auto`", "Winner"]
    for clean, result in _auto_cells():
        winner = result.provenance.attacker.winner.partition(":")[0]
        scores = (brief(each).removesuffix(" !") for each in (clean, result))
        threat = result.threat
        yield [_victim(result), f"{threat.eps:.3g}", f"{NORMS[threat.norm]} per {threat.per}", *scores, f"`{winner}`"]


def auto_members():
    """Each kind of attack's lowest validation score. The lowest of a row is bold."""
    kinds = ["pgd", "apgd", "lookahead", "offset", "switch", "tilt", "rs", "sa-rl", "pa-ad"]
    yield ["Victim", "ε", *(f"`{kind}`" for kind in kinds)]
    for _, result in _auto_cells():
        tried = [each for each in result.provenance.attacker.members if each.validation_return is not None]
        lowest = {
            kind: min(each.validation_return for each in group)
            for kind, group in grouped(tried, lambda each: each.attack.partition(":")[0]).items()
        }
        cells = (_member(result, lowest[kind], min(lowest.values())) if kind in lowest else "–" for kind in kinds)
        yield [_victim(result), f"{result.threat.eps:.3g}", *cells]


def _member(result, value, least):
    places = 2 if abs(result.mean) < 1 else 1 if result.mean < 10 else 0
    text = f"{value if result.score is None else result.normalized(value):.{places}f}"
    return f"**{text}**" if value == least else text
