"""Trying an attack on a trained agent, for a coach. Only validation seeds are played here."""

from functools import partial
from statistics import fmean

from robustbench_rl.building.attack_training import AttackWorkshop
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Rival
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.store.limits import lowest_return
from robustbench_rl.store.weights import Weights

EPISODES = 20


def rivals(workshop: AttackWorkshop, search: Weights | None) -> list[Rival]:
    """The attack or, from an ensemble's `search`, its winner and its members, strongest first.

    One that plans in copies of the simulator is left out.
    """
    training, arena, task = workshop.training, workshop.arena, workshop.arena.victim.task
    if not training.threat.bounded or training.threat.per != "step":
        raise ComponentError(f"a coach can play only attacks that are bounded at each step, not {training.attack.spec}")
    if scope := training.threat.scope:
        raise ComponentError(f"a coach can play only attacks on the whole observation, and this one is {scope}")
    tried: dict[str, Weights | None] = {training.attack.spec: None}
    if search and training.ensemble:
        card = (search := search.at(training.threat.size)).card
        members = [each.attack for each in card.members if each.attack in training.ensemble.members and not each.reason]
        tried = dict.fromkeys(members) | {str(card.winner): search}
    clean = fmean(arena.validate(lambda: None, EPISODES)[0])
    stake = abs(clean - (lowest_return(task) or 0))

    def rival(member: AttackTraining, weights: Weights | None) -> Rival:
        weights = weights or (workshop.weights_of(member) if is_fitted(member.attack) else None)
        armed = partial(arena.armed, member.attack, weights.tensors() if weights else None)
        kept, attack = 1 - (clean - fmean(arena.validate(armed, EPISODES)[0])) / max(stake, 1e-30), armed().attack
        assert attack is not None
        return Rival(spec=member.attack.spec, kept=kept, attack=attack, task=task, trained=arena.victim.policy)

    named = ((training.sibling(spec), weights) for spec, weights in tried.items())
    found = [rival(member, weights) for member, weights in named if "copyable-simulators" not in member.attack.needs]
    return sorted(found, key=lambda each: each.kept)
