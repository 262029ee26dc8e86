"""A result: one cell, as one file of strict JSON."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from robustbench_rl.estimates import Limits, return_interval
from robustbench_rl.files import Record, digest
from robustbench_rl.plugin import References, Threat
from robustbench_rl.registry.specs import MAX_LENGTH, names
from robustbench_rl.seeds import MAX_EPISODES
from robustbench_rl.store.card import MemberScore
from robustbench_rl.store.identity import VictimIdentity
from robustbench_rl.store.origin import differ

FORMAT = 2
NO_SIMULATORS = frozenset({"robustbench-rl", "python", "torch", "numpy"})

Text = Annotated[str, Field(max_length=MAX_LENGTH)]
Role = Literal["agent", "defense"]
ROLES: tuple[Role, ...] = ("agent", "defense")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class MeasuredThreat(Threat):
    scale: list[Any] | None = None
    """The size of one unit in each dimension, unless units are raw."""
    max_used: float | None = None
    """The largest size that the runner measured, in the threat's norm (ℓ∞ for `gaussian`) and units."""


class WeightsUsed(_Part):
    """From the card of one set of weights."""

    agent: str | None
    defense: str | None
    sha256: str
    seed: int
    steps: int
    budget: dict[str, int]
    data: dict[str, Any] | None
    command: str


class AttackerUsed(_Part):
    """From the card of a trained attack, or of an ensemble."""

    key: str
    sha256: str
    steps: int
    budget: dict[str, int]
    seconds: float
    validation_return: float | None
    winner: str | None
    members: list[MemberScore]
    breaking_point: float | None = None
    """Where the search broke the victim, on validation seeds."""
    command: str


class PluginUsed(_Part):
    """A component that is not bundled, and the package that it came from."""

    kind: str
    name: str
    package: str
    version: str | None
    source: str | None
    """Where others can get it. Never a local path, and never with credentials."""
    title: Text = ""
    summary: Text = ""
    """The plugin's own, for a leaderboard that does not have it installed."""

    @property
    def origin(self) -> str:
        return " ".join(filter(None, [self.package, self.version, self.source and f"from {self.source}"]))


class TrackLists(_Part):
    """The task's tracks when the result was made. They are no part of any identity, and split no board."""

    noise: list[str]
    ladder: dict[str, float]
    """The budget of each attack, rising."""
    radii: list[float] = Field(min_length=1)
    episodes: int
    """The task's usual count."""


class Provenance(_Part):
    env_id: str
    family: str | None = None
    """The name that tasks share when they differ only in their dataset."""
    horizon: int | None = None
    references: References | None
    min_return: float | None = None
    max_return: float | None = None
    """The task's bounds on return."""
    standard_attacks: list[str]
    tracks: TrackLists | None = None
    weights: list[WeightsUsed]
    """The victim's."""
    attacker: AttackerUsed | None = None
    files: dict[str, str]
    """The hashes of the user's own files, by `name.key`."""
    opened: dict[str, str] | None = Field(default_factory=dict)
    """The hashes of the other files that the user's code read or ran while it was scored. None if not known."""
    replay: list[float] | None = None
    """Where the victim runs the user's code: sums over a few of its steps, or nothing if those do not repeat."""
    live: str | None = None
    """A token that is unique to one run, where a component was a Python object and not an installed plugin."""
    citations: list[str] = Field(default_factory=list)
    blind: bool = False
    """Whether the agent ignores its observations."""
    versions: dict[str, str]
    plugins: list[PluginUsed] = Field(default_factory=list)
    elsewhere: list[str] = Field(default_factory=list)
    """What a rerun needs and the project does not hold. `submit` writes it, and it makes a result self-reported."""
    device: str | None
    command: str
    created: str


class Trace(_Part):
    """The first episode, as lists of steps of dimensions, to five significant figures."""

    true: list[list[float]]
    delivered: list[list[float]]
    estimate: list[list[float]]
    """What the defense's filters passed on."""
    sensors: list[Text] = Field(default_factory=list)
    """What the task calls each dimension, with its unit. Older traces have no names."""

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        shapes = {
            (len(steps), len(row)) for steps in (self.true, self.delivered, self.estimate) for row in steps or [[]]
        }
        if len(shapes) != 1 or 0 in shapes.pop():
            raise ValueError("its three parts must have one shape, and not be empty")
        return self


class Result(Record):
    format: int = FORMAT
    kind: Literal["run"] = "run"
    task: Text
    agent: Text
    defense: Text
    attack: Text
    labels: dict[Role, Text] = Field(default_factory=dict)
    """What tables call the agent and the defense. They are no part of any identity."""
    configs: dict[str, dict[str, Any] | list[dict[str, Any]]]
    revisions: dict[str, Any]
    protocol: Literal["strict", "paper"]
    seed: int
    episodes: int = Field(le=MAX_EPISODES)
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    unmet: list[str] = Field(default_factory=list)
    """The needs, such as `critic`, for want of which the cell was skipped."""
    mean: float | None = None
    ci95: tuple[float, float] | None = None
    score: float | None = None
    threat: MeasuredThreat
    flags: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    provenance: Provenance
    returns: list[float] | None = Field(default=None, fail_fast=True)
    lengths: list[Annotated[int, Field(ge=1)]] | None = Field(default=None, fail_fast=True)
    terminated: list[bool] | None = Field(default=None, fail_fast=True)
    """For each episode: its steps, and whether the task ended it before time did. Older results have neither."""
    trace: Trace | None = None
    old_name: str | None = Field(default=None, exclude=True)
    """The name of its file, if that is in format 1. Its video has the same name."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (references := self.provenance.references) and not references.low < references.high:
            raise ValueError("its reference returns are not in order")
        if self.status != "ok":
            if not self.reason or (self.returns, self.mean, self.ci95, self.score) != (None,) * 4:
                raise ValueError(f"a {self.status} result has a reason and no scores")
            return self
        if not self.returns or len(self.returns) != self.episodes:
            raise ValueError(f"it should hold {self.episodes} returns")
        if any(each is not None and len(each) != self.episodes for each in (self.lengths, self.terminated)):
            raise ValueError(f"it should hold {self.episodes} lengths and endings, or none")
        mean = fmean(self.returns)
        if not (_close(self.mean, mean) and _close(self.score, self.normalized(mean))):
            raise ValueError("its mean or score does not follow from its returns")
        return self

    def normalized(self, value: float) -> float | None:
        """A return on the scale where the task's references score 0 and 100."""
        references = self.provenance.references
        return references.normalized(value) if references else None

    def interval(self, returns: list[float]) -> tuple[float, float] | None:
        made = self.provenance
        references = (made.references.low, made.references.high) if made.references else None
        return return_interval(returns, Limits(made.min_return, made.max_return), references)

    @property
    def specs(self) -> dict[str, str]:
        return {"task": self.task, "agent": self.agent, "defense": self.defense, "attack": self.attack}

    @property
    def label(self) -> str:
        how = f"under {self.attack} ({self.protocol})" if self.kind == "run" else "certified"
        return f"{self.agent} + {self.defense} {how} on {self.task}"

    @property
    def environment(self) -> str:
        """The task, but for its dataset."""
        return self.provenance.family or self.task

    @property
    def waived(self) -> bool:
        """Whether this gap leaves a worst case standing: the agent has no critic to attack, or sees nothing."""
        return self.status == "skipped" and (self.unmet == ["critic"] or self.provenance.blind)

    @property
    def victim_identity(self) -> VictimIdentity:
        attack = tuple(f"{name}." for name in names(self.attack))
        return VictimIdentity(
            agent=self.agent,
            defense=self.defense,
            revisions=str([self.revisions.get(role) for role in ("task", "agent", "defense")]),
            weights=tuple(used.sha256 for used in self.provenance.weights),
            files=tuple(value for name, value in self.provenance.files.items() if not name.startswith(attack)),
        )

    @property
    def settings(self) -> list[Any]:
        """What was asked for, besides the components' keys."""
        parts = [names(spec) for spec in self.specs.values()]
        return [self.kind, parts, self.revisions, self.protocol, self.seed, self.episodes, self.provenance.live]

    @property
    def inputs(self) -> list[Any]:
        """What answered it: the weights, the user's files, and the simulator's version."""
        made = self.provenance
        attacker = made.attacker and [made.attacker.key, made.attacker.sha256, made.attacker.winner]
        simulators = {name: version for name, version in made.versions.items() if name not in NO_SIMULATORS}
        return [[used.sha256 for used in made.weights], attacker, made.files, simulators]

    @property
    def slot(self) -> str:
        """A hash of what was asked for. It goes by resolved values, so no change of a default moves it."""
        return digest([self.settings, self.configs, self.threat.size])

    @property
    def identity(self) -> str:
        """A hash of that, and of what answered it."""
        return digest([self.slot, self.inputs, self.provenance.opened, self.provenance.replay])

    def conflicts(self, other: Self) -> bool:
        """Whether the user's code met other data in the two, so that they are not scores of one victim."""
        one, two = self.provenance, other.provenance
        edited = any((two.opened or {}).get(name, sha) != sha for name, sha in (one.opened or {}).items())
        return edited or bool(one.replay and two.replay and differ(one.replay, two.replay))

    def updated(self, **changes: Any) -> Self:
        """A validated copy."""
        return self.model_validate(dict(self) | changes)

    def labelled(self, labels: Mapping[Role, str]) -> Self:
        """With these labels and no others. An empty one is left out."""
        kept = {role: label for role, label in labels.items() if label}
        return self if kept == self.labels else self.model_copy(update={"labels": kept})

    def noting(self, **provenance: Any) -> Self:
        """With these changes to its provenance."""
        return self.model_copy(update={"provenance": self.provenance.model_copy(update=provenance)})

    def scored(self, returns: list[float], **changes: Any) -> Self:
        mean = fmean(returns)
        scores = {"returns": returns, "mean": mean, "ci95": self.interval(returns), "score": self.normalized(mean)}
        return self.updated(status="ok", reason=None, **scores, **{"lengths": None, "terminated": None} | changes)


def _close(stored: float | None, computed: float | None) -> bool:
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-9, abs_tol=1e-6)
