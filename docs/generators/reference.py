"""Tables that list what the code declares. Each function gives a header and rows."""

from functools import partial
from itertools import groupby

from generators import keys
from generators.markdown import code
from robustbench_rl.board.flags import DOUBTS
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.discovery import OURS, installed
from robustbench_rl_plugins.attacks.faults import FAULTS

ELSEWHERE = {
    "none": "../glossary.md#components",
    "sb3": "../sb3.md",
    "d3rlpy": "../own-policies.md#d3rlpy",
    "cleanrl": "../own-policies.md#cleanrl",
    "onnx": "../own-policies.md#onnx",
    "python": "../own-policies.md#any-python-policy",
    **{fault.name: "../faults.md#the-faults" for fault in FAULTS},
}
"""The components that are no methods, and so have no page in docs/methods: where each is described."""


def bundled(*kinds):
    ours = [plugin for plugin, package in installed().packages.items() if package == OURS and plugin.kind in kinds]
    return sorted(ours, key=lambda plugin: plugin.name)


def index(kind):
    yield [kind.title(), "What it is"]
    for plugin in bundled(kind):
        yield [f"[`{plugin.name}`]({ELSEWHERE.get(plugin.name, f'{plugin.name}.md')})", plugin.summary]


def flag_meanings():
    return [["Flag", "What it means"], *([code(flag), meaning] for flag, meaning in DOUBTS.items())]


def task_rules():
    yield ["Task", "Most steps", "Episodes in a run", "In a certificate", "Default σ", "Standard attacks"]
    for name in keys.TASKS:
        task = keys.built(name)
        counts = (f"{count:,}" for count in (task.horizon, task.episodes, task.certificate_episodes))
        yield [code(name), *counts, keys.shown(task.defaults.get("sigma")), code(*task.standard_attacks)]


def task_keys():
    def default(field):
        return keys.REQUIRED if field.is_required() else keys.shown(field.get_default(call_default_factory=True))

    yield ["Tasks", "Key", "Default", "Meaning"]
    found = [
        (plugin.name, (code(key), default(field), field.description or ""))
        for plugin in bundled("task")
        for key, field in plugin.config.model_fields.items()
    ]
    rows = [[code(*(name for name, _ in alike)), *row] for row, alike in grouped(found, lambda pair: pair[1]).items()]
    yield from sorted(rows, key=lambda row: row[0])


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
    **{f"{kind}_index": partial(index, kind) for kind in ("agent", "defense", "attack")},
    "flag_meanings": flag_meanings,
    "sensors": sensors,
    "task_rules": task_rules,
    "task_keys": task_keys,
}
