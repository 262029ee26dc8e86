"""Naming one attack within the threat of another, as an ensemble names its members."""

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AttackPlugin
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.spec.choices import AttackChoice

THREAT_KEYS = {"eps", "norm", "per", "units", "on", "sensors", "sensor_sizes"}


def beside(attack: AttackChoice, spec: str) -> AttackChoice:
    """The attack that a spec names, in the threat of another: it takes those of its keys that the spec leaves out."""
    (parsed,) = parse(spec)
    if parsed.size != 1:
        raise InputError(f"{attack.plugin.name} cannot use '{spec}', which is several attacks")
    plugin, threat = installed().find(AttackPlugin, parsed.name), attack.own_threat
    shared = threat.model_dump(include=THREAT_KEYS & plugin.config.model_fields.keys(), exclude_none=True)
    return AttackChoice.resolve(plugin, shared | next(parsed.sweep()), attack.task)
