"""What a defense that trains the agent does to that agent's keys."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.plugin import AgentPlugin, BuildContext, DefensePlugin
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed

Agent = Component[AgentPlugin]
Defense = Component[DefensePlugin]


def trained_by(agent: Agent, defenses: Sequence[Defense]) -> Defense | None:
    """The defense that trains the agent, or else the filter behind which the agent trains itself."""
    found = [each for each in defenses if each.plugin.agent_trainer and (agent.plugin.trainer or each.plugin.pupil)]
    if agent.plugin.trainer and "dataset" not in agent.needs:
        noisy = dropwhile(lambda each: not (each.plugin.smoothing and each.plugin.smoothing(each.config)), defenses)
        found += [each for each in noisy if each.plugin.trains_behind and each.plugin.trains_behind(each.config)]
    return next(iter(found), None)


def replaces(agent: Agent, defense: Defense | None) -> bool:
    """Whether the defense trains its pupil in this agent's place."""
    if not (defense and defense.plugin.pupil):
        return False
    return agent.plugin is not installed().find(AgentPlugin, defense.plugin.pupil)


def suited(defenses: Sequence[Defense], agent: Agent) -> tuple[Defense, ...]:
    """Each with its defaults for what follows it. Its spec names those keys, so that it means the same when read."""
    return tuple(
        _suited(each, agent, agent.needs.union(*(later.offers for later in defenses[place + 1 :])))
        for place, each in enumerate(defenses)
    )


def _suited(defense: Defense, agent: Agent, company: frozenset[str]) -> Defense:
    """A pupil takes its original's training seed, so that each seed of the agent is a seed of the whole entry."""
    assert defense.task
    values = {**defense.plugin.defaults_beside(company, defense.task)} if defense.plugin.defaults_beside else {}
    if replaces(agent, defense) and agent.plugin.trainer and agent.values.get("seed") and "seed" in defense.values:
        values["seed"] = agent.values["seed"]
    if not values:
        return defense
    given = {**values, **{key: defense.values[key] for key in defense.given}}
    return replace(defense.resolve(defense.plugin, given, defense.task), label=defense.label, pinned=frozenset(values))


def beside(agent: Agent, defense: Defense | None) -> Agent:
    """The agent with the shortest spec that means the same beside this defense."""
    if defense is None or replaces(agent, defense):
        return agent
    given = {key: agent.values[key] for key in agent.given}
    if "preset" in defense.given - {*defense.chosen} and "preset" in agent.values:
        given.setdefault("preset", defense.values["preset"])

    def pinning(keys: Mapping[str, Any]) -> Agent:
        return replace(agent.resolve(agent.plugin, keys, agent.task), label=agent.label, pinned=frozenset(keys))

    wanted = as_built(pinning(given), defense).config
    for key in sorted(given, key=lambda key: (key in agent.shorthand_keys, key)):
        rest = {other: value for other, value in given.items() if other != key}
        with suppress(InputError):
            given = rest if as_built(pinning(rest), defense).config == wanted else given
    return pinning(given)


def as_built(agent: Agent, defense: Defense | None) -> Agent:
    """The agent, or the pupil in its place, with the keys that the defense sets, unless it has its own."""
    if defense and defense.plugin.pupil and replaces(agent, defense):
        agent = Component.resolve(installed().find(AgentPlugin, defense.plugin.pupil), {}, agent.task)
    if not (imposed := _imposed(agent, defense)):
        return agent
    return agent.resolve(agent.plugin, imposed | agent.chosen, agent.task)


def _imposed(agent: Agent, defense: Defense | None) -> dict[str, Any]:
    """An agent that does not suit the defense may lack these keys. It is skipped later."""
    if defense is None:
        return {}
    assert defense.task
    suggest = defense.plugin.agent_defaults
    context = BuildContext(task=defense.task, config=defense.config, agent_config=agent.config)
    values = dict(suggest(context)) if suggest else {}
    values |= {key: defense.chosen[key] for key in ("preset", "seed") if key in defense.chosen}
    return {key: value for key, value in values.items() if key in agent.plugin.config.model_fields}
