"""Policy smoothing (Kumar, Levine and Feizi, ICLR 2022): noise on every frame makes return certifiable."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, Config, DefensePlugin, PresetConfig, Task, hookimpl

CITATION = "Kumar, Levine and Feizi. Policy Smoothing for Provably Robust Reinforcement Learning. ICLR 2022."
PAPER_SIGMA: dict[str | None, float] = {"highway": 0.4}  # where the CAMP paper's smallest is not the task's default
TRACKING = "tracking"
"""Offered by a filter that averages the noise over many steps, so that an agent behind it bears more."""


class SmoothingConfig(Config):
    sigma: float = Field(gt=0, le=1e6, description="the noise's std; the task may set the default")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = {"sigma": task.defaults["sigma"]} if "sigma" in task.defaults else {}
        return super().defaults(task, given) | own


class NoisyTrainingConfig(SmoothingConfig, PresetConfig):
    """For defenses that train the agent under the same noise."""

    full: ClassVar[Mapping[str, Any]] = {}

    sigma: float = Field(default=0.1, gt=0, le=1e6, description="the noise's std; the task may set the default")
    smooth: Annotated[bool, TEST_TIME] = Field(default=True, description="add the noise at test time too")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        sigma = PAPER_SIGMA.get(task.family) if given.get("preset") == "paper" else None
        return super().defaults(task, given) | ({"sigma": sigma} if sigma else {})

    def test_sigma(self) -> float | None:
        return self.sigma if self.smooth else None


def _beside(company: Collection[str], task: Task) -> dict[str, Any]:
    return {"sigma": task.defaults["tracked_sigma"]} if TRACKING in company and "tracked_sigma" in task.defaults else {}


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="smoothing",
            title="Smoothing",
            citation=CITATION,
            summary="Gaussian noise on each frame, for any agent (Kumar et al. 2022)",
            config=SmoothingConfig,
            smoothing=lambda config: config.sigma,
            defaults_beside=_beside,
            usual_agent="dqn",
        )
    ]
