"""`auto`: every kind of attack that suits the victim, of which the strongest on validation seeds is scored."""

from pydantic import Field

from robustbench_rl.plugin import AttackPlugin, BuildContext, Ensemble, hookimpl
from robustbench_rl_plugins.attacks import adaptive_threat
from robustbench_rl_plugins.attacks.trained import EffortConfig

FALLERS = ("hopper", "walker2d")  # shooting plans too briefly to make these fall, and would nearly double the search


class AutoConfig(EffortConfig):
    also: str = Field(default="", description='further members, as specs with spaces between: also="mine other:k=2"')


def members(context: BuildContext[AutoConfig]) -> Ensemble:
    """Those that need no training come first. The core passes over any that does not suit the victim."""
    config, task = context.config, context.task
    quick, per_episode = config.effort == "low", config.per == "episode"
    untrained = ["pgd:unmask=true"]
    if not quick:
        untrained = ["uniform", "mad", "minq", *untrained, "pgd:objective=q,unmask=true", "apgd:unmask=true"]
        untrained += ["pgd:lean=20,unmask=true"] if task.discrete and per_episode else []
    untrained += ["lookahead"] if task.discrete else []
    if per_episode:  # most of the search is for when to spend, which switch and tilt learn soonest
        trained = ["offset", "switch", "tilt", *([] if quick else ["rs", "sa-rl"]), "pa-ad"]
    else:
        trained = ["offset", "pa-ad"] if quick else ["offset", "rs", "switch", "pa-ad", "sa-rl"]
        if config.effort == "high":
            untrained += [] if task.choices or task.family in FALLERS else ["shooting"]
            trained += ["wave"]
    specs = [*untrained, *(f"{name}:effort={config.effort}" for name in trained), *config.also.split()]
    episodes = {"low": 0.5, "standard": 1, "high": 3}[config.effort] * min(200, task.shard_size)
    return Ensemble(members=specs, episodes=max(8, round(episodes)))


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    summary = "Tries every kind of attack that suits the victim, and scores the strongest"
    return [AttackPlugin(name="auto", summary=summary, config=AutoConfig, threat=adaptive_threat, ensemble=members)]
