"""Tables that list what the code declares. Each function gives a header and rows."""

from functools import partial
from itertools import groupby

from generators import keys
from generators.markdown import code
from robustbench_rl.board.flags import DOUBTS
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.discovery import OURS, installed
from robustbench_rl_plugins.attacks.faults import FAULTS

KINDS = ("agent", "defense", "attack")
ELSEWHERE = {"none", "sb3", "d3rlpy", "cleanrl", "onnx", "python", *(fault.name for fault in FAULTS)}
"""The components that are no methods, and so have no page in docs/methods."""


def bundled(*kinds):
    ours = [plugin for plugin, package in installed().packages.items() if package == OURS and plugin.kind in kinds]
    return sorted(ours, key=lambda plugin: plugin.name)


def methods(kind):
    return [plugin for plugin in bundled(kind) if plugin.name not in ELSEWHERE]


def index(kind):
    yield [kind.title(), "What it is"]
    for plugin in methods(kind):
        yield [f"[`{plugin.name}`]({plugin.name}.md)", plugin.summary]


def shared_keys(kind):
    return [["Key", "Meaning"], *([code(key), meaning] for key, meaning in sorted(keys.shared(methods(kind)).items()))]


def flag_meanings():
    return [["Flag", "What it means"], *([code(flag), meaning] for flag, meaning in DOUBTS.items())]


def task_rules():
    yield ["Task", "Most steps", "Episodes", "In a certificate", "Standard attacks, besides `none`"]

    def rules(name):
        task = keys.built(name)
        counts = (f"{count:,}" for count in (task.horizon, task.episodes, task.certificate_episodes))
        return *counts, code(*(attack for attack in task.standard_attacks if attack != "none"))

    for row, names in grouped(keys.TASKS, rules).items():
        yield [code(*names), *row]


def sensors():
    yield ["Task", "Its sensors in order, with their units"]
    for name in ("hopper", "walker2d", "halfcheetah", "ant", "cartpole-1", "highway"):
        groups = grouped(keys.built(name).sensors.items(), lambda pair: pair[0].partition(".")[0])
        words = {
            f"{group}.*" if len(pairs) > 1 else group: pairs[0][1] if len({unit for _, unit in pairs}) == 1 else ""
            for group, pairs in groups.items()
        }
        runs = ((code(*names), unit) for unit, names in groupby(words, words.get))
        yield [code(name), "; ".join(f"{names} ({unit})" if unit else names for names, unit in runs)]


TABLES = {
    **{f"{kind}_index": partial(index, kind) for kind in KINDS},
    **{f"{kind}_keys": partial(shared_keys, kind) for kind in KINDS},
    "flag_meanings": flag_meanings,
    "sensors": sensors,
    "task_rules": task_rules,
}
