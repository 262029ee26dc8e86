"""The tables of the page on DMBP's claims."""

from itertools import product
from statistics import fmean

from generators.published import boards
from generators.scores import GAUSSIAN, HOPPER, REPLAY, estimate, name, shown
from robustbench_rl.estimates import within_noise
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import spell

FULL = "dmbp:preset=full"
PRESETS = {"full": FULL, "compact": "dmbp"}
ABLATIONS = {"the multi-step loss": {"unroll": 1}, "the history": {"history": 1}, "the U-net": {"network": "mlp"}}
ABLATED = {"full": {"preset": "full", "direct": 0}, "compact": {}}  # the keys that a preset's ablations share


def full_replay():
    return _scores(REPLAY, FULL)


def compact_replay():
    return _scores(REPLAY, "dmbp")


def paper():
    return _scores([HOPPER], "dmbp:k=table", "paper")


def expert():
    return _scores([task for task, _ in boards() if "-expert" in task], "dmbp")


def full_expert():
    return _scores(["hopper-expert"], FULL)


def ablations():
    attacks = boards()["hopper-expert", "strict"].standard[:5]
    yield ["Agent", "Preset", "DMBP without", *_headings(attacks)]
    for agent, (preset, whole) in product(("bc", "td3bc"), PRESETS.items()):
        ablated = {part: spell("dmbp", ABLATED[preset] | keys) for part, keys in ABLATIONS.items()}
        for part, defense in {"nothing": whole, **ablated}.items():
            scores = (shown(estimate("hopper-expert", agent, defense, attack)) for attack in attacks)
            yield [f"`{agent}`", f"`{preset}`", part, *scores]


def kept():
    """As shares of the undefended agent's clean score."""
    shares = ["Least kept with no attack", "Mean kept under the noise"]
    yield ["Preset", "Task", "Agents", *shares, "Hurt by the noise", "Of those, helped by DMBP"]
    for preset, defense in PRESETS.items():
        every = [(task, agent) for task in REPLAY for agent in _agents(task, defense)]
        cells = [("none", "none"), ("none", GAUSSIAN), (defense, GAUSSIAN), (defense, "none")]
        for label, members in [*grouped(every, lambda each: name(each[0])).items(), ("all", every)]:
            scores = [[estimate(*member, *cell) for cell in cells] for member in members]
            hurt = [s for s in scores if s[1].mean < s[0].mean and not within_noise(s)[0, 1]]
            helped = [s for s in hurt if s[2].mean > s[1].mean and not within_noise(s)[1, 2]]
            least, mean = min(s[3].mean / s[0].mean for s in scores), fmean(s[2].mean / s[0].mean for s in scores)
            yield [f"`{preset}`", label, len(scores), f"{least:.0%}", f"{mean:.0%}", len(hurt), len(helped)]


def masks():
    yield ["Agent", "Defense", "Clean", *(f"{count} hidden" for count in range(1, 6))]
    attacks = ["none", *(f"mask:dims={count}" for count in range(1, 6))]
    full = [("cql:preset=full", defense) for defense in (FULL, "dmbp:infill=chain,preset=full")]
    for agent, defense in [*full, ("cql", "dmbp"), ("iql", "dmbp")]:
        yield [f"`{agent}`", f"`{defense}`", *(_change(HOPPER, agent, defense, attack) for attack in attacks)]


def _scores(tasks, defense, protocol="strict"):
    attacks = boards()[HOPPER, "strict"].standard
    yield ["Task", "Agent", *_headings(attacks)]
    for task in tasks:
        for agent in _agents(task, defense, protocol):
            yield [name(task), f"`{agent}`", *(_change(task, agent, defense, each, protocol) for each in attacks)]


def _agents(task, defense, protocol="strict"):
    """Those that have results behind it."""
    return sorted({entry.agent for entry in boards()[task, protocol].entries if entry.defense == defense})


def _change(task, agent, defense, attack, protocol="strict"):
    """Without the defense and with it. The higher is bold, if by more than noise and by a point or more."""
    pair = [estimate(task, agent, each, attack, protocol) for each in ("none", defense)]
    if not all(pair):
        return "–"
    close = within_noise(pair)[0, 1] or abs(pair[0].mean - pair[1].mean) < 1
    better = None if close else max(pair, key=lambda each: each.mean)
    return " → ".join(f"**{each.mean:z.0f}**" if each is better else f"{each.mean:z.0f}" for each in pair)


def _headings(attacks):
    return [attack.replace(":eps=", " ") for attack in attacks]
