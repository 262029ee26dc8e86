"""The card that says how a set of weights was made."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from robustbench_rl.files import Record
from robustbench_rl.store.origin import Origin


class MemberScore(BaseModel):
    """How one member of an ensemble did on validation seeds."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    attack: str
    learned_at: float | None = None
    """The other budget at which it was trained, if it was carried over."""
    validation_return: float | None = None
    """The victim's mean return. None where the member was not tried."""
    episodes: int = 0
    seconds: float = 0.0
    """Its training and its validation."""
    reason: str | None = None
    """Why it was not tried."""


class SearchStage(BaseModel):
    """What an ensemble's search found at one budget."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    eps: float
    winner: str
    """Its spec, which gives an `eps` only if it keeps to a smaller one."""
    tensors: str
    """What the names of its tensors begin with."""
    validation_return: float
    members: list[MemberScore]


class Target(BaseModel):
    """What an attack was trained against, besides the card's task, agent and defense."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    weights: list[str]
    """The hashes of the victim's."""
    protocol: str
    eps: float | None
    series: str
    """A hash that is the same for all budgets of this attack on this victim."""


class Card(Record):
    format: int = 2
    key: str
    """The hash that ends their folder's name. Weights are found by their `configs`, and not by this."""
    seal: str = ""
    """A hash of this card's specs, together with the user's files and the dataset behind them."""
    task: str
    agent: str | None
    """None for a filter, which serves every agent."""
    defense: str | None
    attack: str | None = None
    """Given for a trained attack, whose victim is the agent and defense."""
    target: Target | None = None
    stages: list[SearchStage] = Field(default_factory=list)
    """For an ensemble, by rising budget."""
    breaking_point: float | None = None
    """The smallest of those budgets at which the victim broke, on validation seeds."""
    winner: str | None = None
    members: list[MemberScore] = Field(default_factory=list)
    """These two are those of the stage that is in use, or of an ensemble's only budget where it has no stages."""
    configs: dict[str, dict[str, Any]]
    revisions: dict[str, int]
    code: dict[str, str] = Field(default_factory=dict)
    """By role: the hash of the user's own code behind that component."""
    opened: dict[str, str] = Field(default_factory=dict)
    replay: list[float] | None = None
    """These two are as in a result's provenance."""
    seed: int
    steps: int
    budget: dict[str, int]
    data: dict[str, Any] | None
    selection: str
    selected_step: int
    resumed: list[int] = Field(default_factory=list)
    """The updates at which training was resumed. An online learner restarts its episodes there."""
    validation_return: float | None
    """None where selection is not by return."""
    validations: dict[int, float]
    """The selection score after each number of updates."""
    snapshots: list[int]
    """The updates at which a snapshot was kept."""
    precision: str
    sha256: dict[str, str]
    """By file name."""
    command: str
    seconds: float
    device: str
    versions: dict[str, str]

    def stage_at(self, eps: float) -> SearchStage | None:
        """The largest budget that an ensemble searched within `eps`, or else its smallest."""
        return next((each for each in reversed(self.stages) if each.eps <= eps), next(iter(self.stages), None))

    @property
    def origin(self) -> Origin:
        return Origin(**{name: getattr(self, name) for name in Origin.model_fields if name != "format"})
