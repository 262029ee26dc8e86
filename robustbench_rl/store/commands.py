"""Commands that a user can paste into a shell. Whatever a spec holds stays one argument."""

import shlex

from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import Result


def command(verb: str, **flags: object) -> str:
    pairs = [(f"--{flag}", str(value)) for flag, value in flags.items() if value is not None]
    return shlex.join(["robustbench-rl", verb, *(word for pair in pairs for word in pair)])


def repeating(result: Result) -> str:
    """The command that repeats a cell. It is made from the cell's fields, so a file cannot slip another one in."""
    victim = {"task": result.task, "agent": result.agent, "defense": result.defense}
    sample = {"seed": result.seed, "episodes": result.episodes}
    if isinstance(result, Certificate):
        return command("certify", **victim, **sample, band=result.band, confidence=result.confidence)
    return command("run", **victim, attack=result.attack, protocol=result.protocol, **sample) + " --no-baseline"
