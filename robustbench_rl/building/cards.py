"""Saving what a training made, with the card that says how."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from robustbench_rl.files import digest
from robustbench_rl.kit import Dataset, Learner
from robustbench_rl.plugin import TrainConfig
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.fingerprints import opened_by
from robustbench_rl.spec.trainings import Training
from robustbench_rl.store.card import Target
from robustbench_rl.store.weights import Weights
from robustbench_rl.training.checkpoint import History
from robustbench_rl.version import versions


def about(training: Training | AttackTraining, dataset: Dataset | None, device: torch.device) -> dict[str, Any]:
    """The card's fields that say what was trained, once it has been."""
    task, roles = training.task, training.roles
    specs: dict[str, Any] = {**training.specs}
    if isinstance(training, AttackTraining):
        eps = training.threat.eps
        target = Target(weights=training.weight_hashes, protocol=training.protocol, eps=eps, series=training.series)
        specs["target"] = target
    opened = opened_by(training.parts)
    return specs | {
        "key": digest([training.key, opened]) if opened else training.key,
        "opened": opened,
        "replay": training.origin.replay,
        "seal": training.seal(training.specs),
        "configs": training.origin.configs | {role: part.values for role, part in roles.items()},
        "revisions": {role: part.plugin.revision for role, part in roles.items()} | training.origin.revisions,
        "code": training.origin.code,
        "data": dataset and {name: getattr(dataset, name) for name in ("id", "sha256", "steps", "description")},
        "command": training.command,
        "device": device.type,
        "versions": versions(task.built.libraries),
    }


def save_learned(
    stem: Path,
    subject: Mapping[str, Any],
    learner: Learner,
    schedule: TrainConfig,
    history: History,
    *,
    by_return: bool,
    lowest: bool = False,
    borrowed: Mapping[str, int],
) -> Weights:
    """`by_return` says whether checkpoints were compared by the victim's return."""
    measure = f"mean return over {schedule.validation_episodes} validation episodes" if by_return else learner.selection
    best_of = f"{'lowest' if lowest else 'highest'} {measure}, of {len(history.scores)} checkpoints"
    return Weights.save(
        stem,
        history.best,
        history.snapshots,
        **subject,
        seed=schedule.seed,
        steps=history.step,
        budget={**learner.budget(), **borrowed},
        selection=best_of if history.scores else "last checkpoint",
        selected_step=history.best_step,
        resumed=history.resumed,
        validation_return=history.scores[history.best_step] if by_return else None,
        validations=history.scores,
        precision="float16" if learner.half_precision else "float32",
        seconds=round(history.seconds, 1),
    )
