"""Whose an unfinished training's progress is. Another's is set aside with a warning, and never deleted."""

from collections.abc import Callable
from pathlib import Path

from robustbench_rl.files import digest
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.store import weights as store
from robustbench_rl.store.origin import Origin

Warn = Callable[[str], None]


def checkpoint_name(training: Trainable) -> str:
    """It goes by the specs, so that a training under other defaults or code meets it, and says why it starts afresh."""
    seal = training.seal(training.specs)
    return digest([seal, *training.budget]) if training.budget else seal


def claim_checkpoint(training: Trainable, checkpoint: Path, warn: Warn) -> Path:
    """Let this training resume only its own progress. Return the file that says whose the checkpoint is."""
    label = checkpoint.with_suffix(".json")
    now = training.origin
    if checkpoint.exists() and label.exists() and (reason := now.change_since(Origin.read(label))):
        kept = checkpoint.rename(checkpoint.with_suffix(f".stale-{store.stamp()}"))
        warn(f"the unfinished training of {training.label} is not resumed, because {reason}. It is kept as {kept}.")
    now.write(label)
    return label
