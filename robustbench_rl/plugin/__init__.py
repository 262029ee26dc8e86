"""What a plugin needs to *declare* its components. Importing this imports no torch.

`robustbench_rl.kit` has what it needs to *implement* them.
"""

from robustbench_rl.errors import InputError, Unsupported
from robustbench_rl.files import file_sha256
from robustbench_rl.plugin.components import (
    BLIND,
    AgentPlugin,
    AttackPlugin,
    BuildContext,
    DefensePlugin,
    InspectContext,
    TaskPlugin,
    Trainer,
)
from robustbench_rl.plugin.config import SHORTHAND, TEST_TIME, Before, Config, PresetConfig, TrainConfig
from robustbench_rl.plugin.datasets import Episode, Recipe, Rollouts, StoredDataset
from robustbench_rl.plugin.ensemble import Ensemble
from robustbench_rl.plugin.envs import AdjustableEnvs, CopyableEnvs, Envs, GymEnvs, MaskedEnvs
from robustbench_rl.plugin.hooks import hookimpl
from robustbench_rl.plugin.physics import apply_force, runs_on_mujoco, scaled_model
from robustbench_rl.plugin.sensors import SensorConfig
from robustbench_rl.plugin.size import Size
from robustbench_rl.plugin.stepping import step_each
from robustbench_rl.plugin.task import PLAIN_ACTIONS, UNMASKED_ACTIONS, References, Task, choices_in
from robustbench_rl.plugin.threat import Threat

__all__ = [
    "BLIND",
    "PLAIN_ACTIONS",
    "SHORTHAND",
    "TEST_TIME",
    "UNMASKED_ACTIONS",
    "AdjustableEnvs",
    "AgentPlugin",
    "AttackPlugin",
    "Before",
    "BuildContext",
    "Config",
    "CopyableEnvs",
    "DefensePlugin",
    "Ensemble",
    "Envs",
    "Episode",
    "GymEnvs",
    "InputError",
    "InspectContext",
    "MaskedEnvs",
    "PresetConfig",
    "Recipe",
    "References",
    "Rollouts",
    "SensorConfig",
    "Size",
    "StoredDataset",
    "Task",
    "TaskPlugin",
    "Threat",
    "TrainConfig",
    "Trainer",
    "Unsupported",
    "apply_force",
    "choices_in",
    "file_sha256",
    "hookimpl",
    "runs_on_mujoco",
    "scaled_model",
    "step_each",
]
