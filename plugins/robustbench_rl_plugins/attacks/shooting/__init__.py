"""`shooting`: an attack that tries constant errors in copies of the simulator, and plays the worst for a while."""

from pydantic import Field

from robustbench_rl.plugin import AttackPlugin, hookimpl
from robustbench_rl_plugins.attacks import NormedConfig, adaptive_threat


class ShootingConfig(NormedConfig):
    candidates: int = Field(default=12, ge=2, le=1_024, description="errors compared for each episode")
    depth: int = Field(default=48, ge=1, le=10_000, description="steps for which each is tried")
    hold: int = Field(default=16, ge=1, le=10_000, description="steps between plans")


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    return [
        AttackPlugin(
            name="shooting",
            summary="Tries constant errors in copies of the simulator, and plays the worst until its next plan",
            config=ShootingConfig,
            needs=["vector-observations", "copyable-simulators"],
            threat=adaptive_threat,
            factory=f"{__name__}.method:Shooting",
        )
    ]
