"""A set of weights to find or to train, and how stored ones are matched to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_rl.errors import DamagedFileError, InputError
from robustbench_rl.files import digest, slug
from robustbench_rl.progress import roughly
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import names
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.fingerprints import changed_file
from robustbench_rl.spec.teachers import Teachers
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card
from robustbench_rl.store.origin import Origin
from robustbench_rl.store.respelling import Respeller
from robustbench_rl.store.weights import Weights

_TASKS = Respeller()


class Trainable(ABC):
    """One set of weights, which may not exist yet. Stored ones are found by what their cards say, under any name."""

    task: TaskChoice
    parts: list[Component[Any]]
    """The components, as they were asked for."""
    roles: dict[str, Component[Any]]
    """The components that the weights depend on, by their names on the card."""
    specs: dict[str, str | None]
    """As the card has them."""
    origin: Origin
    """What the weights would be made from today. Stored ones that differ in any of it are stale."""
    teachers: Teachers
    uses_dataset: bool
    stem: Path
    """The weights' folder within a zoo, but for its hash."""
    label: str
    command: str
    size: str
    """How much work it is, in words."""
    seconds: float | None
    """Roughly, on one CPU core. None where its plugin gives no estimate."""

    @abstractmethod
    def seal(self, specs: Mapping[str, str | None]) -> str:
        """A hash of a card's specs, with the revisions, files and data that are behind them today."""

    @property
    def cost(self) -> str:
        return f"{self.size}, {roughly(self.seconds)} on one CPU core" if self.seconds else self.size

    @property
    def announcement(self) -> str:
        return f"Training {self.label}: {self.cost}."

    @cached_property
    def key(self) -> str:
        """A hash of all that the weights depend on, however their specs are spelled."""
        return digest([self.bare_seal, self.origin.model_dump(), self.budget])

    @cached_property
    def bare_seal(self) -> str:
        """The seal of its components' names, without their keys."""
        return self.seal({role: spec and "+".join(names(spec)) for role, spec in self.specs.items()})

    @property
    def budget(self) -> list[float | None]:
        """An attacker's. It is in neither the seal nor the origin, because one budget's weights can serve another."""
        return []

    def find(self, root: Path | None = None) -> Weights | None:
        """The first stored weights that fit: under `root`, or else in the zoos and then the cache."""
        for folder, card in self.cards(root):
            if self.has_budget(card) and not self.staleness(card):
                return Weights.open(folder)
        for folder in self._folders(root):
            if folder.name.rpartition("-")[0] == self.stem.name:
                store.read_card(folder)  # if these weights may be the ones whose card is damaged, this says so
        return None

    def cards(self, root: Path | None = None) -> Iterator[tuple[Path, Card]]:
        """Those of the same components, files and data, under any keys."""
        for folder in self._folders(root):
            with suppress(DamagedFileError):
                card = store.read_card(folder)
                specs = {role: getattr(card, role) for role in self.specs}
                if self._names_these(specs) and card.seal == self.seal(specs):
                    yield folder, card

    def has_budget(self, card: Card) -> bool:
        return True

    def staleness(self, card: Card) -> str | None:
        """The first way in which these weights would not be those of the card."""
        then = {role: part.unrecorded | card.configs.get(role, {}) for role, part in self.roles.items()}
        if change := self.origin.change_since(card.origin.model_copy(update={"configs": card.configs | then})):
            return change
        return (path := changed_file(card.opened, self.parts, missing=False)) and f"{path} has changed"

    def why_again(self, root: Path | None = None) -> str | None:
        """Why weights that the same specs once gave no longer serve."""
        same = (card for _, card in self.cards(root) if card.seal == self.seal(self.specs) and self.has_budget(card))
        return next(filter(None, map(self.staleness, same)), None)

    def _names_these(self, specs: Mapping[str, str | None]) -> bool:
        others = [role for role, own in self.specs.items() if names(specs[role] or "") != names(own or "")]
        if others != ["task"] or self.uses_dataset or not self.task.built.family:
            return not others
        other = _TASKS.task(specs["task"] or "")  # what needs no dataset is the same throughout a family
        return other is not None and other.family == self.task.built.family

    def _folders(self, root: Path | None) -> list[Path]:
        tasks = {slug(name) for name in (self.task.plugin.name, self.task.built.family) if name}
        first = slug(names(next(filter(None, map(self.specs.get, ("attack", "agent", "defense")))))[0])
        roots = [root] if root else [*installed().zoos, store.cache()]
        return [
            path for each in roots for path in sorted({p for task in tasks for p in each.glob(f"{task}*/{first}*")})
        ]

    def undeclared(self, loaded: Iterable[Component[Any]]) -> Iterator[str]:
        """A warning for each component that the learner loads, and whose revision is not in the key."""
        known = {*self.teachers.plugins, *(part.plugin for part in self.parts)}
        for plugin in (part.plugin for part in loaded if part.plugin not in known and part.spec != "none"):
            yield (
                f"training {self.label} loads the {plugin.kind} '{plugin.name}', so its weights will go stale "
                "unnoticed when that changes. Declare it in the Trainer: "
                f'teachers=lambda context: [{{"{plugin.kind}": "{plugin.name}"}}].'
            )

    def refusal(self) -> InputError:
        stale = f" that are up to date ({reason})" if (reason := self.why_again()) else ""
        return InputError(
            f"there are no weights for {self.label}{stale}, and training is off. Make them with: {self.command}"
        )
