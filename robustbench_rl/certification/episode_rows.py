"""Telling a table of episodes from a log of steps, whose rewards would pass for many short episodes."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from robustbench_rl.errors import InputError
from robustbench_rl.grouping import grouped

_EPISODE = re.compile(r"(episode|ep|trajectory|traj|rollout)s?([ _.-]?(id|idx|index|i|no|nr|num|number|#))?")
_STEP = re.compile(r"t|((time|env|episode|ep)[ _-]?)?step([ _-]?(id|idx|index|no|num|number))?")
_LENGTH = re.compile(r"l|((episode|ep)[ _-]?)?len(gths?)?")
_DONE = re.compile(r"(is[ _-]?)?(dones?|last)")
_REWARD = re.compile(r"r|rew|rewards?")
_ADVICE = "Sum each episode's rewards, and give one row for each episode"


def require_whole_episodes(
    names: Sequence[str], read: Callable[[int], Sequence[Any]], taken: str, unit: str, numbers: Sequence[int] = ()
) -> None:
    """`read` gives a column by its place, and `taken` names that of the returns. `numbers` are the rows' own."""

    def column(pattern: re.Pattern[str]) -> list[str]:
        place = next((i for i, name in enumerate(names) if name != taken and pattern.fullmatch(_plain(name))), None)
        return [] if place is None else ["" if cell is None else _plain(str(cell)) for cell in read(place)]

    if any(_LENGTH.fullmatch(_plain(name)) for name in names) and not column(_EPISODE):
        return  # rows that have a length are episodes, as in Stable-Baselines3's monitor, whose t is a time
    episodes, steps, dones = map(column, (_EPISODE, _STEP, _DONE))
    for place, (above, episode) in enumerate(pairwise(episodes), 1):
        if episode == above != "":
            where = f"{unit} {numbers[place] if numbers else place + 1}"
            raise InputError(f"{where} repeats an episode's number, so these look like steps. {_ADVICE}")
    # With no episode numbers, a step that only counts the rows may be a logger's, so it tells only beside rewards.
    if episodes or len(set(steps)) < len(steps) or _REWARD.fullmatch(_plain(taken)):
        logs = grouped(range(len(steps)), lambda i: tuple(episodes[i : i + 1])).values()
        rises = sum(_is_next(steps[i], steps[j]) for rows in logs for i, j in pairwise(rows))
        if 2 * rises >= len(steps) > 2:
            raise InputError(f"its step goes up by one from {unit} to {unit}, so these are steps. {_ADVICE}")
    if 2 * sum(done in ("false", "0", "0.0") for done in dones) > len(dones):
        raise InputError(f"most of its {unit}s are marked as not done, so these are steps. {_ADVICE}")


def _plain(text: str) -> str:
    return text.strip().lower()


def _is_next(step: str, following: str) -> bool:
    try:
        return float(step) + 1 == float(following)
    except ValueError:
        return False
