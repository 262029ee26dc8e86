"""Playing an ensemble's search against one victim. Only training and validation seeds are played here."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load, save

from robustbench_rl.building.attack_training import AttackWorkshop
from robustbench_rl.building.search import Bout, Trial
from robustbench_rl.building.search_findings import findings
from robustbench_rl.building.search_record import SearchRecord
from robustbench_rl.errors import ComponentError, InputError, Unsupported, describe
from robustbench_rl.store.weights import Weights


def make(workshop: AttackWorkshop, checkpoint: Path, stem: Path, subject: Callable[[], Mapping[str, Any]]) -> Weights:
    """Play whatever the record at `checkpoint` lacks. The folder holds the winners' tensors, and needs no other."""
    training, reporter = workshop.training, workshop.reporter
    assert training.ensemble
    record = SearchRecord(training, checkpoint)
    while wanted := record.wanted():
        if news := record.add(wanted[0], play(workshop, wanted[0], record.weights(wanted[0]))):
            reporter.note(news)
    search = record.search()
    reporter.note(search.summary)
    stages, tensors = findings(search, may_underspend=training.protocol == "strict")  # otherwise the victim is told
    return Weights.save(
        stem,
        tensors,
        {},
        **subject(),
        stages=stages,
        breaking_point=search.breaking_point,
        seed=getattr(training.attack.config, "seed", 0),
        steps=len(search.played),
        budget={"env_steps": sum(trial.steps for trial in search.played.values())},
        selection=f"lowest mean return over {training.ensemble.episodes} validation episodes",
        selected_step=len(search.played),
        validation_return=None,
        validations={},
        precision="as its members'",
        seconds=round(sum(trial.seconds for trial in search.played.values()), 1),
    )


def play(workshop: AttackWorkshop, bout: Bout, start: bytes) -> Trial:
    """One bout, which depends on nothing but the weights that it starts from."""
    assert workshop.training.ensemble
    episodes = workshop.training.ensemble.episodes
    if not bout.spec:
        began, (returns, steps) = time.monotonic(), workshop.arena.validate(lambda: None, episodes)
        return Trial(returns=returns, steps=steps, seconds=time.monotonic() - began)
    whole = workshop.training.at(bout.eps)
    member = workshop.of(whole.sibling(bout.spec), whole.threat)
    if reason := whole.misfit(member.training):
        return Trial(reason=reason)
    try:
        trial = _train(member, start) if bout == bout.origin and member.training.attack.plugin.trainer else Trial()
        arena, saved, began = member.arena, trial.weights or start, time.monotonic()
        trial.returns, _ = arena.validate(
            lambda: arena.armed(member.training.attack, load(saved) if saved else None), episodes
        )
    except Unsupported as error:
        return Trial(reason=str(error))
    except InputError:
        raise
    except Exception as error:  # going on without it would give a flattering score
        raise ComponentError(f"its member {member.training.attack.spec} failed: {describe(error)}") from error
    trial.seconds += time.monotonic() - began
    return trial


def _train(member: AttackWorkshop, start: bytes) -> Trial:
    """A fresh training is an ordinary one, which is stored. One that trains on belongs to this search alone."""
    if not start:
        weights = member.weights_of(member.training)
        return Trial(
            weights=save(weights.tensors()), steps=weights.card.budget["env_steps"], seconds=weights.card.seconds
        )
    with tempfile.TemporaryDirectory() as folder:
        _, history, _ = member.train(Path(folder, "checkpoint"), load(start))
    return Trial(weights=save(history.best), steps=history.env_steps, seconds=history.seconds)
