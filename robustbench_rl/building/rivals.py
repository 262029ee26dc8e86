"""Trying an attack on a trained agent, for a coach. Only validation seeds are played here."""

from statistics import fmean

from robustbench_rl.building.attack_training import AttackWorkshop
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Rival
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.store.limits import lowest_return

EPISODES = 20


def rivals(workshop: AttackWorkshop) -> list[Rival]:
    """The attack or an ensemble's members, strongest first. One that plans in copies of the simulator is left out."""
    training, arena, task = workshop.training, workshop.arena, workshop.arena.victim.task
    if not training.threat.bounded or training.threat.per != "step":
        raise ComponentError(f"a coach can play only attacks that are bounded at each step, not {training.attack.spec}")
    if scope := training.threat.scope:
        raise ComponentError(f"a coach can play only attacks on the whole observation, and this one is {scope}")
    known: dict[str, float | None] = {training.attack.spec: None}
    if training.ensemble:
        members = workshop.weights_of(training).card.members or []
        known = {each.attack: each.validation_return for each in members if not (each.reason or each.learned_at)}
    clean = fmean(arena.validate(lambda: None, EPISODES))
    lowest = lowest_return(task)

    def rival(member: AttackTraining, mean: float | None) -> Rival:
        weights = workshop.weights_of(member) if is_fitted(member.attack) else None
        if mean is None:
            mean = fmean(arena.validate(lambda: arena.adversary(member.attack, weights), EPISODES))
        attack, stake = arena.adversary(member.attack, weights).attack, abs(clean - (lowest or 0))
        assert attack is not None
        kept = 1 - (clean - mean) / max(stake, 1e-30)
        return Rival(spec=member.attack.spec, kept=kept, attack=attack, task=task, trained=arena.victim.policy)

    tried = ((training.sibling(spec), mean) for spec, mean in known.items())
    found = [rival(member, mean) for member, mean in tried if "copyable-simulators" not in member.attack.needs]
    return sorted(found, key=lambda each: each.kept)
