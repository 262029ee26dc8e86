"""What a plugin needs to *implement* its components. This imports torch, so import it from lazy factories."""

from robustbench_rl.kit.adam import Adam
from robustbench_rl.kit.attack import Attack, AttackContext, Fork, Masked, Probe, Response
from robustbench_rl.kit.attack_training import AttackTrainContext, Stream, Stretch, Trajectories
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.choices import action_of, bit_scores, by_part, output_of
from robustbench_rl.kit.compiled import compile_once
from robustbench_rl.kit.dataset import Dataset
from robustbench_rl.kit.experience import Experience
from robustbench_rl.kit.frames import by_row
from robustbench_rl.kit.frozen import FrozenVictim
from robustbench_rl.kit.graphs import Graphed
from robustbench_rl.kit.intervals import interval_bounds
from robustbench_rl.kit.learner import Coach, Learner, TrainContext
from robustbench_rl.kit.networks import ActionRange, Standardizer, TanhNetwork, mlp, polyak
from robustbench_rl.kit.physics import Physics
from robustbench_rl.kit.policy import Filter, FunctionPolicy, Policy, RecurrentPolicy, State, StepContext, has_critic
from robustbench_rl.kit.policy_check import try_policy
from robustbench_rl.kit.ppo import Ppo, PpoActor, PpoSettings, advantages, generalised_advantages
from robustbench_rl.kit.practice import Practice
from robustbench_rl.kit.replay import ReplayBuffer, Transitions, Windows
from robustbench_rl.kit.rival import Rival
from robustbench_rl.kit.rng import Rng
from robustbench_rl.kit.scene import Lesson, Scene, Segment
from robustbench_rl.kit.world import Prediction, WorldModel
from robustbench_rl.kit.world_fit import WorldFit
from robustbench_rl.progress import note

__all__ = [
    "ActionRange",
    "Adam",
    "Attack",
    "AttackContext",
    "AttackTrainContext",
    "Ball",
    "Coach",
    "Dataset",
    "Experience",
    "Filter",
    "Fork",
    "FrozenVictim",
    "FunctionPolicy",
    "Graphed",
    "Learner",
    "Lesson",
    "Masked",
    "Physics",
    "Policy",
    "Ppo",
    "PpoActor",
    "PpoSettings",
    "Practice",
    "Prediction",
    "Probe",
    "RecurrentPolicy",
    "ReplayBuffer",
    "Response",
    "Rival",
    "Rng",
    "Scene",
    "Segment",
    "Standardizer",
    "State",
    "StepContext",
    "Stream",
    "Stretch",
    "TanhNetwork",
    "TrainContext",
    "Trajectories",
    "Transitions",
    "Windows",
    "WorldFit",
    "WorldModel",
    "action_of",
    "advantages",
    "bit_scores",
    "by_part",
    "by_row",
    "compile_once",
    "generalised_advantages",
    "has_critic",
    "interval_bounds",
    "mlp",
    "note",
    "output_of",
    "polyak",
    "try_policy",
]
