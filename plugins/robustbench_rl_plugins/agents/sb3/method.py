"""A policy from a zip and the files of its run."""

import math
import shlex
from pathlib import Path

import gymnasium

from robustbench_rl.plugin import BuildContext, InputError, InspectContext, Task
from robustbench_rl_plugins.agents.checkpoints import SAVE_STATISTICS, version_warnings
from robustbench_rl_plugins.agents.sb3 import Sb3Config
from robustbench_rl_plugins.agents.sb3.archive import Archive
from robustbench_rl_plugins.agents.sb3.inputs import Inputs, Wrapping
from robustbench_rl_plugins.agents.sb3.network import RebuiltNetwork
from robustbench_rl_plugins.agents.sb3.normalize import maybe_under_gymnasium, read_statistics
from robustbench_rl_plugins.agents.sb3.policy import Sb3Policy, assemble
from robustbench_rl_plugins.agents.sb3.runs import Run, plain

# The first three are reproduced. The rest change nothing that the policy sees or does.
WRAPPERS = ("TimeFeatureWrapper", "VecFrameStack", "AtariWrapper", "VecTransposeImage", "Monitor", "VecMonitor")
TRAINING_ONLY = {"terminal_on_life_loss", "clip_reward"}


def build(context: BuildContext[Sb3Config]) -> Sb3Policy:
    task, config, archive = context.task, context.config, Archive.open(context.config.path)
    run = Run.read(config.config) if config.config else Run()
    _check_wrappers(config, run)
    warnings = _check_options(config, run, task)
    shown = run.normalizes == "observations" or archive.under_vec_normalize()
    clip = math.inf if shown is False else 10.0  # VecNormalize's default, for an .npz
    if not shown and maybe_under_gymnasium(archive.spaces, task, archive.arrays("_last_obs")):
        shown, clip = None, math.inf
    statistics = read_statistics(config.normalize, clip) if isinstance(config.normalize, Path) else {}
    if statistics and task.normalizes and not shown:
        raise InputError(f"the task normalises already, and {config.normalize} would do so again. Pass normalize=none")
    inputs = Inputs(task, archive.spaces, Wrapping(statistics, run.wrappers, config.padding, config.time_limit))
    network = RebuiltNetwork(archive, task)
    _check_normalization(config, archive, shown, bool(statistics))
    warnings += version_warnings(config.path, task, from_gym=archive.spaces.from_gym)
    return assemble(inputs, network, warnings, deterministic=config.deterministic)


def inspect(context: InspectContext[Sb3Config]) -> None:
    build(context).report(context)


def _check_wrappers(config: Sb3Config, run: Run) -> None:
    if unknown := [name for name in run.wrappers if name not in WRAPPERS]:
        raise InputError(
            f"{config.config} names the wrapper {unknown[0]}, which is not reproduced. Put that wrapper in your own "
            f"environment, and then leave this file out: {_spec(path=config.path, normalize=config.normalize)}"
        )
    options = sorted(map(str, run.wrappers.get("AtariWrapper", {}).keys() - TRAINING_ONLY))
    if options and config.search:
        raise InputError(
            f"{config.config} sets AtariWrapper's {', '.join(options)}, which is not reproduced. Give the task the "
            f"same, and then use --agent {_spec(path=config.path, normalize=config.normalize, config=config.config)}"
        )


def _spec(**keys: object) -> str:
    return f"sb3:{''.join(f'{key}={value},' for key, value in keys.items() if value)}search=false"


def _check_options(config: Sb3Config, run: Run, task: Task) -> list[str]:
    """The task's environment must be made as the run's was."""
    if not (config.search and run.options):
        return []
    if task.env_options is None:
        return [f"{config.path} was trained with the env_kwargs {run.options}. See that your environment has them"]
    registered = getattr(gymnasium.registry.get(task.env_id), "kwargs", {})
    ours = {**registered, "max_episode_steps": task.horizon, **task.env_options}
    if all(key in ours and plain(ours[key]) == value for key, value in run.options.items()):
        return []
    listed = ", ".join(f"{key}={value!r}" for key, value in {**task.env_options, **run.options}.items())
    wanted = shlex.quote('gym:id={},options="{}"'.format(task.env_id, listed.replace('"', '""')))
    anyway = _spec(path=config.path, normalize=config.normalize, config=config.config)
    raise InputError(
        f"{config.path} was trained with the env_kwargs {run.options}, which the task lacks or contradicts. "
        f"To go on regardless, give --agent {anyway} instead. To match them, use --task {wanted}"
    )


def _check_normalization(config: Sb3Config, archive: Archive, shown: bool | None, normalizing: bool) -> None:
    """Raw observations are given only where the user, the run's settings or the zip vouch for them."""
    pickled = normalizing and not str(config.normalize).lower().endswith(".npz")
    if pickled and shown is False and archive.data.get("num_timesteps"):
        raise InputError(
            f"{config.path} was not trained under VecNormalize, so {config.normalize} is another run's. "
            "Pass normalize=none"
        )
    if config.normalize or shown is False or (shown is None and config.config):
        return
    nearby = config.path.with_suffix(".pkl")
    key = f"normalize={nearby if nearby.is_file() else 'FILE'}"
    if shown:
        raise InputError(
            f"{config.path} was trained under VecNormalize, and would score wrongly on raw observations. "
            f"Pass its statistics, as {key}. If only its rewards were normalised, pass normalize=none"
        )
    raise InputError(
        f"{config.path} does not show whether it was trained on normalised observations. If it was not, pass "
        f"normalize=none. If it was, pass {key}, written by VecNormalize.save or by {SAVE_STATISTICS}"
    )
