"""A policy from a zip and the files of its run."""

import hashlib
from pathlib import Path

from robustbench_rl.plugin import BuildContext, InputError, InspectContext
from robustbench_rl_plugins.agents.checkpoints import version_warnings
from robustbench_rl_plugins.agents.sb3 import Sb3Config
from robustbench_rl_plugins.agents.sb3.archive import Archive
from robustbench_rl_plugins.agents.sb3.inputs import Inputs, Wrapping
from robustbench_rl_plugins.agents.sb3.network import RebuiltNetwork
from robustbench_rl_plugins.agents.sb3.normalize import read_statistics, was_normalized
from robustbench_rl_plugins.agents.sb3.policy import Sb3Policy, assemble
from robustbench_rl_plugins.agents.sb3.runs import Run, config_beside

# The first three are reproduced. The rest change nothing that the policy sees or does.
WRAPPERS = ("TimeFeatureWrapper", "VecFrameStack", "AtariWrapper", "VecTransposeImage", "Monitor", "VecMonitor")
TRAINING_ONLY = {"terminal_on_life_loss", "clip_reward"}


def build(context: BuildContext[Sb3Config]) -> Sb3Policy:
    task, config, archive = context.task, context.config, Archive.open(context.config.path)
    run = Run.read(config.config) if config.config else Run()
    statistics = read_statistics(config.normalize) if isinstance(config.normalize, Path) else {}
    warnings = _check_wrappers(config, run)
    inputs = Inputs(task, archive.spaces, Wrapping(statistics, run.wrappers, config.padding, config.time_limit))
    network = RebuiltNetwork(archive, task)
    warnings += _check_normalization(config, archive, run, bool(statistics))
    warnings += version_warnings(config.path, task, from_gym=archive.spaces.from_gym)
    return assemble(inputs, network, warnings, deterministic=config.deterministic)


def inspect(context: InspectContext[Sb3Config]) -> dict[str, str]:
    """A stack's padding is hashed, so that no score from another padding is reused."""
    policy = build(context)
    policy.report(context)
    paddings = [each.fit.padding for each in policy.inputs.each if each.fit.frames > 1]
    return {"padding": hashlib.sha256(" ".join(paddings).encode()).hexdigest()} if paddings else {}


def _check_wrappers(config: Sb3Config, run: Run) -> list[str]:
    if unknown := [name for name in run.wrappers if name not in WRAPPERS]:
        statistics = f",normalize={config.normalize}" if config.normalize else ""
        raise InputError(
            f"{config.config} names the wrapper {unknown[0]}, which is not reproduced. Put that wrapper in your own "
            f"environment, and then leave this file out: sb3:path={config.path}{statistics},search=false"
        )
    warnings = []
    if options := sorted(map(str, run.wrappers.get("AtariWrapper", {}).keys() - TRAINING_ONLY)):
        warnings.append(f"{config.config} sets AtariWrapper's {', '.join(options)}. Give the task the same")
    if run.has_options:
        warnings.append(f"{config.config} has env_kwargs, which are not applied. Give the task the same options")
    return warnings


def _check_normalization(config: Sb3Config, archive: Archive, run: Run, normalizing: bool) -> list[str]:
    """Refuse to give raw observations to a policy that never saw any. Warn where the zip does not tell."""
    last, original = archive.arrays("_last_obs"), archive.arrays("_last_original_obs")
    off_policy = archive.family not in ("on-policy", "ars")
    normalized = run.normalizes == "observations" or was_normalized(archive.spaces, off_policy, last, original)
    if normalizing and normalized is False and archive.data.get("num_timesteps"):
        return [
            f"{config.path} was not trained under VecNormalize, but is scored with {config.normalize}. "
            "For raw observations, pass normalize=none"
        ]
    if config.normalize or normalized is False:
        return []
    nearby = config.path.with_suffix(".pkl")
    key = f"normalize={nearby if nearby.is_file() else 'FILE'}"
    if normalized:
        raise InputError(
            f"{config.path} was trained under VecNormalize, and would score wrongly on raw observations. "
            f"Pass its statistics, as {key}. If only its rewards were normalised, pass normalize=none"
        )
    if config.search and config_beside(config.path):  # which would have said so
        return []
    return [
        f"{config.path} is scored on raw observations, and does not show whether it was trained under VecNormalize. "
        f"If it was, pass {key}. If not, pass normalize=none"
    ]
