"""`auto`: every kind of attack that suits the victim, of which the strongest at each budget is scored."""

from pydantic import Field

from robustbench_rl.plugin import AttackPlugin, BuildContext, Ensemble, Task, hookimpl
from robustbench_rl_plugins.attacks import OnConfig, adaptive_threat
from robustbench_rl_plugins.attacks.trained import WIDE, EffortConfig, widest

LENGTHS = {"low": 0.3, "standard": 1, "high": 4}  # of the trainings of anneal and feint
VALIDATIONS = {"low": 0.5, "standard": 1, "high": 2}
NARROWEST, EPISODES = 160, 70  # a search plays about so many training episodes for each row of anneal's batch


class AutoConfig(EffortConfig, OnConfig):
    seed: int = Field(default=0, ge=0, lt=1_000, description="the search's seed")
    also: str = Field(default="", description='further members, as specs with spaces between: also="mine other:k=2"')


def _untrained(config: AutoConfig, task: Task, annealed: bool) -> list[str]:
    if annealed and not task.choices:  # there, only these have been seen to add anything
        return ["pgd:objective=q,steps=2,unmask=true", *["shooting"] * (config.effort == "high")]
    specs = ["pgd:unmask=true"]
    if config.effort != "low":
        specs += ["pgd:objective=q,unmask=true", "apgd:unmask=true"]
        specs += ["pgd:lean=20,unmask=true"] if task.discrete and config.per == "episode" else []
    return specs + ["lookahead"] * task.discrete


def _brief(config: AutoConfig, updates: int) -> str:
    """The keys of a training that has so many updates at standard effort."""
    return f"seed={config.seed},steps={max(1, round(LENGTHS[config.effort] * updates))},validations=1"


def _trained(config: AutoConfig, task: Task, annealed: bool) -> dict[str, str]:
    """Those but `anneal`, each with the spec under which it trains on. Where steps are dear, `pa-ad` needs fewest."""
    names = [] if annealed else ["offset", "switch", *["tilt"] * (config.per == "episode")]
    needless = config.effort == "low" or (task.practice_width >= WIDE and not task.choices)
    names += [] if annealed and needless else ["pa-ad"]
    keys = f"seed={config.seed}" + f",episodes={WIDE}" * (task.shard_size < WIDE <= task.practice_width)
    briefer = "standard" if config.effort == "high" else "low"
    specs = {f"{name}:effort={config.effort},{keys}": f"{name}:effort={briefer},{keys}" for name in names}
    # Its episodes are twice as long as anneal's longest, so it also finds harm that is slow to build.
    feint = f"feint:{_brief(config, 4)},episodes={min(WIDE, widest(task))}"
    return specs | {feint: feint} if annealed else specs


def _annealing(config: AutoConfig, task: Task) -> tuple[str, dict[str, str]]:
    """The member that races afresh at each budget, and it and the scouts with the specs under which they train on."""

    def anneal(updates: int, keys: str) -> str:
        return f"anneal:{keys},{_brief(config, updates)}"

    brief = f"episodes={min(512, widest(task))},race=1"
    racing, learning = f"ceiling=1.25,{brief},starts=1", "ceiling=1.25,starts=0"
    member = anneal(4, f"ceiling=1,{brief},starts=2")
    return member, {
        member: anneal(2, racing),
        anneal(18, "race=1"): anneal(2, racing),
        anneal(18, "horizon=320,starts=0"): anneal(2, learning),
        anneal(8, "horizon=160,moves=errors,starts=0"): anneal(2, f"{learning},moves=errors"),
    }


def members(context: BuildContext[AutoConfig]) -> Ensemble:
    """Those that need no training come first. The core passes over any that does not suit the victim."""
    config, task = context.config, context.task
    annealed = config.per == "step" and "vector-observations" in task.offers
    trained = _trained(config, task, annealed)
    racer, annealing = _annealing(config, task) if annealed else ("", {})
    steps = LENGTHS[config.effort] * max(NARROWEST, widest(task)) * EPISODES * min(task.horizon, 500)
    return Ensemble(
        members=[*_untrained(config, task, annealed), *[racer] * annealed, *trained, *config.also.split()],
        episodes=round(VALIDATIONS[config.effort] * min(128, widest(task))),
        budgets=task.ladder,
        scouts=[spec for spec in annealing if spec != racer],
        training_on=trained | annealing,
        steps=round(steps) * annealed,
    )


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    return [
        AttackPlugin(
            name="auto",
            summary="The strongest of the attacks that suit the victim, by search",
            revision=3,
            config=AutoConfig,
            threat=adaptive_threat,
            ensemble=members,
        )
    ]
