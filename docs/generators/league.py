"""The tables on `league`'s page. Each function gives a header and rows."""

from generators.markdown import code
from generators.published import names, results
from generators.scores import GAUSSIAN, estimate, shown
from robustbench_rl.grouping import grouped

HORIZON = 1_000
STANDING = {"hopper": HORIZON, "walker2d": HORIZON, "halfcheetah": 0}  # the return for lasting without moving
SHORT = 400  # updates, in the ablations


def league_kept():
    """The rest of a return is speed, less the cost of control."""
    yield ["Task", "Agent", "Radius", "Clean", "Gaussian 0.1", "`auto`", "At high effort", "Speed, m/s", "Attacked"]
    for task, label, eps, under in _agents():
        clean, attacked = under["none"], [under.get(f"auto:{effort}eps={eps}") for effort in ("", "effort=high,")]
        worst = min(filter(None, attacked), key=lambda each: each.mean, default=None)
        kept = [_kept(each, clean) for each in (under.get(GAUSSIAN), *attacked)]
        yield [code(task), label, eps, f"{clean.score:.1f}", *kept, _speed(clean), _speed(worst)]


def league_unseen():
    """The square wave's return is the one that `auto` measured for that member."""
    yield ["Task", "Agent", "Square wave", "Slow drift", "`shooting`", "The strongest at high effort"]
    for task, label, eps, under in _agents():
        clean, search = under["none"], under[f"auto:effort=high,eps={eps}"].provenance.attacker
        (square,) = (each.validation_return for each in search.members if names(each.attack) == ["wave"])
        kept = [_kept(under.get(attack), clean) for attack in (f"wave:eps={eps},shape=sawtooth", f"shooting:eps={eps}")]
        yield [code(task), label, f"{clean.normalized(square) / clean.score:.0%}", *kept, code(*names(search.winner))]


def league_ablations():
    yield ["Defense", "Clean", "Gaussian 0.1", "`auto` at 0.05", "Its strongest member"]
    short = [each for each in results() if each.task == "hopper" and each.configs["agent"].get("steps") == SHORT]
    for defense, found in sorted(grouped(short, lambda each: each.defense).items(), key=_leagues_first):
        under = {each.attack: each for each in found}
        cells = [under[attack] for attack in ("none", GAUSSIAN, "auto:eps=0.05")]
        scores = [shown(estimate(each.task, each.agent, defense, each.attack)) for each in cells]
        yield [code(defense), *scores, code(*names(cells[-1].provenance.attacker.winner))]


def _agents():
    """Those with the whole training, each with the radius that it was trained for and its results by attack."""
    own = [each for each in results() if each.returns and names(each.defense) == ["league"]]
    whole = [each for each in own if each.configs["agent"]["steps"] > SHORT]
    for (task, defense, agent), found in sorted(grouped(whole, lambda r: (r.task, r.defense, r.agent)).items()):
        eps = found[0].configs["defense"][0]["eps"]
        yield task, code(f"{agent} + {defense}"), eps, {each.attack: each for each in found}


def _kept(result, clean):
    return f"{result.score / clean.score:.0%}" if result else "–"


def _speed(result):
    if not result:
        return "–"
    return f"{speed:.1f}" if (speed := (result.mean - STANDING[result.task]) / HORIZON) > 0 else "it falls"


def _leagues_first(pair):
    return names(pair[0]) != ["league"], pair[0].count(","), pair[0]
