"""The tables about tracks. Each function gives a header and rows."""

from generators import keys
from generators.markdown import code
from generators.published import boards
from robustbench_rl.board import robust_ppo, tracks
from robustbench_rl.board.curves import NORMS
from robustbench_rl.board.tables import digits, number
from robustbench_rl.grouping import grouped
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.spec.tracks import ladder
from robustbench_rl.store.rounding import rounded_down

HOPPER = "hopper-medium-replay"


def _sizes(values):
    return ", ".join(f"{value:.3g}" for value in values)


def track_lists():
    def row(name):
        first = ladder(task := keys.built(name), Catalog())[0]
        threat = first.plugin.threat(first.config)
        return f"{NORMS[threat.norm]} per {threat.per}", _sizes(task.ladder), _sizes(task.radii)

    yield ["Tasks", "Budget", "Ladder", "Certified radii, ℓ₂ per episode"]
    yield from ([code(*names), *found] for found, names in grouped(keys.TASKS, row).items())


def _name(entry):
    return code(entry.agent) + (f" + {code(entry.defense)}" if entry.defended else "")


def track_leaders():
    """Each track's first entry, with its score, and how many entries have a rank."""

    def leader(board, track):
        if not (ranked := tracks.ranking(board, track).ranked):
            return "–"
        score, places = ranked[0].score, digits(board)
        shown = rounded_down(score.mean, places) if track == "certified" else f"{score.mean:.{places}f}"
        return f"{_name(ranked[0].entry)}: {shown}{' !' * bool(ranked[0].flags)} (of {len(ranked)})"

    names = ["noise", "adversary", "certified"]
    yield ["Task", *(f"Leader on {code(name)}" for name in names)]
    for (task, protocol), board in boards().items():
        if protocol == "strict" and {*(row := [leader(board, name) for name in names])} != {"–"}:
            yield [code(task.partition(":")[0]), *row]


def _adversary(task, places):
    """The curves have this many decimal places, and the scores have at least one."""
    ranked = tracks.ranking(boards()[task, "strict"], "adversary").ranked
    yield ["Rank", "Entry", "Score", "Clean", *(f"{eps:.3g}" for eps in keys.built(task).ladder)]
    for each in ranked:
        curve = (f"{estimate.mean:.{places}f}" for estimate in (each.clean, *(rung.estimate for rung in each.curve)))
        yield [each.rank, _name(each.entry), number(each.score, max(places, 1)), *curve]


def hopper_adversary():
    return _adversary(HOPPER, 0)


def walker2d_adversary():
    return _adversary("walker2d-medium-replay", 0)


def halfcheetah_adversary():
    return _adversary("halfcheetah-medium-replay", 0)


def ppo_adversary():
    return _adversary("hopper", 0)


def ppo_adversary_elsewhere():
    tables = {task: [*_adversary(task, 0)] for task in ("walker2d", "halfcheetah", "ant")}
    (header,) = {tuple(header) for header, *_ in tables.values()}
    yield ["Task", *header]
    yield from ([code(task), *row] for task, (_, *rows) in tables.items() for row in rows)


def ppo_seeds():
    """Each training seed's own score on the adversary track."""
    board = boards()["hopper", "strict"]
    scores = {
        each.entry: {
            victim.seeds: tracks.TRACKS["adversary"].place(board, each.entry.only([victim]))
            for victim in each.entry.attacked
        }
        for each in tracks.ranking(board, "adversary").ranked
    }
    seeds = sorted({seed for own in scores.values() for seed, placing in own.items() if placing})
    yield ["Entry", *(f"Seed {seed}" for (seed,) in seeds)]
    for entry, own in scores.items():
        yield [_name(entry), *(f"{own[seed].score.mean:.1f}" if own.get(seed) else "–" for seed in seeds)]


def ppo_papers():
    """Returns in the papers' units, with the lowest of each row in bold."""
    yield ["Task", "Entry", "Clean", *map(code, robust_ppo.ATTACKS), "Authors: clean", "Authors: attacked"]
    for task in robust_ppo.SIZES:
        for row in robust_ppo.rows(boards()[task, "strict"]) if (task, "strict") in boards() else ():
            if len(row.ours) == len(columns := robust_ppo.columns(task)):
                ours = [round(row.ours[name].y) for name in columns]
                theirs = [*next(iter(row.theirs.values()), {}).values()]
                cells = [f"**{value:,}**" if value == min(ours) else f"{value:,}" for value in ours]
                yield [code(task), _name(row.entry), *cells, *([f"{value:,.0f}" for value in theirs] or "––")]


def ppo_noise():
    yield ["Task", "Entry", "Clean", "Score"]
    for task in ("hopper", "walker2d", "halfcheetah", "ant"):
        for each in tracks.ranking(boards()[task, "strict"], "noise").ranked:
            if each.entry.agent == "ppo":
                yield [code(task), _name(each.entry), number(each.clean, 1), number(each.score, 1)]


def cartpole_adversary():
    return _adversary("cartpole-1", 0)


def highway_adversary():
    return _adversary("highway", 1)


def pong_adversary():
    return _adversary("pong", 2)


def headline():
    found = {name: tracks.ranking(boards()[HOPPER, "strict"], name) for name in ("noise", "adversary")}
    noise = {each.entry: each for each in found["noise"].ranked}
    yield ["Agent", "Defense", "Clean", "Faulty sensors", "Adversary"]
    for each in sorted(found["adversary"].ranked, key=lambda each: (each.entry.agent, each.entry.defended)):
        if each.entry.agent in ("cql", "iql") and each.entry.defense in ("none", "dmbp"):
            scores = (number(estimate, 1) for estimate in (each.clean, noise[each.entry].score, each.score))
            yield [code(each.entry.agent), code(each.entry.defense), *scores]
