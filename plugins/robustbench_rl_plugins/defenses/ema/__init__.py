"""A moving average: the cheap baseline that any denoiser has to beat."""

from pydantic import Field

from robustbench_rl.plugin import Config, DefensePlugin, hookimpl


class EmaConfig(Config):
    alpha: float = Field(default=0.5, gt=0, le=1, description="the newest observation's weight")


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="ema",
            title="Moving average",
            summary="An exponential moving average of the observations",
            config=EmaConfig,
            factory=f"{__name__}.method:MovingAverage",
        )
    ]
