"""Telling the user what a defense's training has gained and lost. Only validation seeds are played here."""

from functools import partial
from statistics import fmean

import torch

from robustbench_rl.building.arena import Arena
from robustbench_rl.errors import Unsupported
from robustbench_rl.sim.victim import Victim
from robustbench_rl.spec.catalog import NOTHING, Catalog, only
from robustbench_rl.spec.trainings import Training
from robustbench_rl.store.commands import command


def gains(training: Training, before: Victim | None, after: Victim, device: torch.device) -> str:
    """The mean returns under the trainer's `checks`. `before` is the agent that was copied, if one was."""
    assert training.trainer.checks
    episodes = training.schedule.validation_episodes

    def mean_return(victim: Victim, spec: str) -> str:
        attack = only(Catalog().attacks(spec, victim.task), "attack")
        arena = Arena(victim=victim, threat=attack.threat, protocol="strict", device=device)
        try:
            return f"{fmean(arena.validate(partial(arena.armed, attack, None), episodes)[0]):.5g}"
        except Unsupported:
            return "not measurable"

    lines = [f"The mean return over {episodes} validation episodes:"]
    for spec in (NOTHING, *training.trainer.checks(training.context)):
        earlier = f"{mean_return(before, spec)} before, and " if before else ""
        lines.append(f"  {'clean' if spec == NOTHING else spec}: {earlier}{mean_return(after, spec)} now")
    search = command("run", **{part.plugin.kind: part.spec for part in training.parts}, track="adversary")
    return "\n".join([*lines, f"A search finds far stronger attacks, and the breaking point: {search}"])
