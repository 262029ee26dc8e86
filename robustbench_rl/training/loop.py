"""Updates, validation, selection, checkpoints and progress, for every learner."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Coach, Learner
from robustbench_rl.plugin import TrainConfig
from robustbench_rl.progress import Reporter
from robustbench_rl.training import checkpoint
from robustbench_rl.training.checkpoint import History

CHECKPOINT_SECONDS = 60.0
CHECKPOINT_SHARE = 0.01  # of the time, at most: a buffer of images is slow to write
CHECK_EVERY = 50  # updates between looks at the losses, each of which makes a GPU wait


def fit(
    learner: Learner,
    config: TrainConfig,
    score: Callable[[dict[str, Tensor]], float | None],
    *,
    path: Path,
    device: torch.device,
    reporter: Reporter,
    lowest: bool = False,
    played: Callable[[], int] = int,
) -> History:
    """Train, from the checkpoint at `path` if there is one.

    The history holds the weights that scored highest or, with `lowest`, as for an attack, those that scored lowest.
    `played` gives the environment steps that the core has played for the learner since it was last called.
    """
    sign = -1 if lowest else 1
    coach = learner.coach if isinstance(learner.coach, Coach) else None  # a learner may use that name for its own ends
    if path.exists():
        history = checkpoint.restore(path, learner, device)
        history.resumed.append(history.step)
        played()  # the history has counted what a new learner plays
        reporter.note(f"Resuming at update {history.step:,} of {config.steps:,}.")
    else:
        history = History()
        if coach and coach.satisfied:
            _validate(learner, history, score, sign, reporter)
            return history
        if learner.snapshot(_export(learner)) and not coach:  # a ladder starts from the untrained agent
            _validate(learner, history, score, sign, reporter)
    start = min(int(coach.keep_from * config.steps), config.steps) if coach else 0
    due = {start - (start - config.steps) * i // config.validations for i in range(1, config.validations + 1)}
    saved, patience = time.monotonic(), CHECKPOINT_SECONDS
    with reporter.bar("Training", config.steps, history.step) as advance:
        while history.step < config.steps:
            if coach:
                coach.progress.fill_(history.step / config.steps)
            losses = learner.update(history.step)
            history.step += 1
            history.env_steps += played()
            advance(1)
            validating = history.step in due
            saving = validating or time.monotonic() - saved > patience
            if saving or history.step % CHECK_EVERY == 0:
                _require_finite(losses, history.step)
            if validating:
                _validate(learner, history, score, sign, reporter)
            if saving:
                history.seconds += time.monotonic() - saved
                started = time.monotonic()
                checkpoint.save(path, learner, history, device)
                saved = time.monotonic()
                patience = max(CHECKPOINT_SECONDS, (saved - started) / CHECKPOINT_SHARE)
    return history


def _export(learner: Learner) -> dict[str, Tensor]:
    halved = {name for name, _ in learner.model.named_parameters()} if learner.half_precision else set()
    return {
        name: value.to("cpu", torch.float16 if name in halved else value.dtype, copy=True).contiguous()
        for name, value in learner.model.state_dict().items()
    }


def _validate(
    learner: Learner,
    history: History,
    score: Callable[[dict[str, Tensor]], float | None],
    sign: int,
    reporter: Reporter,
) -> None:
    weights = _export(learner)
    value = score(weights)
    record = max((sign * each for each in history.scores.values()), default=-torch.inf)
    if value is not None:
        _require_finite({"validation score": torch.tensor(value)}, history.step)
        history.scores[history.step] = value
        reporter.note(f"  update {history.step:,}: validation {value:.5g}")
        if sign * value > record and (snapshot := learner.snapshot(weights)):
            history.snapshots[history.step] = dict(snapshot)
    if value is None or sign * value >= record:  # a tie goes to the longer training
        history.best, history.best_step = weights, history.step


def _require_finite(values: Mapping[str, Tensor], step: int) -> None:
    for name, value in values.items():
        if not value.isfinite().all():
            raise ComponentError(f"training diverged: '{name}' is not finite at update {step:,}")
