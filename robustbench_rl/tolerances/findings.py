"""What `stress` found, as plain data."""

from dataclasses import dataclass, field

from robustbench_rl.board.breaking import BreakingPoint
from robustbench_rl.board.units import ended_early
from robustbench_rl.store.limits import lowest_of, stake
from robustbench_rl.store.schema import Result, Trace
from robustbench_rl.tolerances.axes import Direction


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One cell, on evaluation seeds in the real simulator."""

    attack: str
    size: float
    mean: float
    kept: float
    """The share of the clean return above the task's lowest."""
    interval: tuple[float, float] | None
    """Of that share, at 95%, given the clean return."""
    ended_early: float | None
    """The share of episodes that the environment ended before their time."""

    @classmethod
    def of(cls, result: Result, size: float, clean: Result) -> "Measurement":
        assert result.mean is not None and clean.mean is not None
        top, at_stake = clean.mean, stake(clean.mean, lowest_of(clean))

        def kept(value: float) -> float:
            return 1 - (top - value) / at_stake

        return cls(
            attack=result.attack,
            size=size,
            mean=result.mean,
            kept=kept(result.mean),
            interval=result.ci95 and (kept(result.ci95[0]), kept(result.ci95[1])),
            ended_early=ended_early([result]),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Tolerance:
    fault: str
    sensor: str | None
    """None where the fault is on every sensor, or on none."""
    size: float | None
    """The value of `key` that is farthest from harmless and is still withstood. None if the fault could not be run."""
    key: str
    label: str
    """What tables call the fault: its spec, with the key that is varied unless that goes without saying."""
    direction: Direction
    """From the harmless value. With `both`, the size is withstood with either sign."""
    unit: str
    fails_at: float | None = None
    """The nearest size that did too much harm."""
    harmless: bool = False
    """Whether no size did. `size` is then only the farthest that was tried."""
    monotone: bool = True
    """False where a larger size clearly does less harm than a smaller one."""
    margin: float = 0
    """Its distance from harmless, in standard deviations of the sensor if it is in the sensor's units."""
    score: Measurement | None = None
    """At `size`."""
    curve: list[Measurement] = field(default_factory=list)
    note: str = ""

    @property
    def name(self) -> str:
        return self.label + f" on {self.sensor}" * (self.sensor is not None)


@dataclass(frozen=True)
class Example:
    """An episode that a fault spoiled, and the same start with no fault."""

    attack: str
    sensors: list[str]
    faulty: Trace
    clean: Trace
    faulty_return: float
    clean_return: float


@dataclass(frozen=True, kw_only=True)
class StressReport:
    task: str
    agent: str
    defense: str
    clean: float
    """The mean return with no fault."""
    lowest: float | None
    """The return from which shares are counted."""
    keep: float
    episodes: int
    seed: int
    tolerances: list[Tolerance]
    breaking_point: BreakingPoint | None
    ladder: list[Measurement]
    """Under the task's adversary."""
    skipped: dict[str, str]
    """The faults that this victim cannot have, each with the reason."""
    failed: dict[str, str]
    """Those that could not be run."""
    notes: list[str]
