"""One folder for each set of weights, which appears whole or not at all."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustbench_rl.errors import DamagedFileError
from robustbench_rl.files import atomic, file_sha256, home, slug
from robustbench_rl.store import upgrade
from robustbench_rl.store.card import Card

if TYPE_CHECKING:
    from torch import Tensor

CARD = "card.json"
WEIGHTS = "weights.safetensors"
SNAPSHOTS = "snapshots.safetensors"


@dataclass(frozen=True)
class Weights:
    folder: Path
    card: Card
    prefix: str = ""
    """Of the names of the tensors that are in use."""

    @classmethod
    def open(cls, folder: Path) -> Weights:
        """Read the card, and check every file against its hash."""
        card = read_card(folder)
        if not folder.name.endswith(card.key) or WEIGHTS not in card.sha256:
            raise DamagedFileError(f"{folder / CARD} is damaged: it does not describe these weights")
        for name, expected in card.sha256.items():
            if not (folder / name).is_file() or file_sha256(folder / name) != expected:
                raise DamagedFileError(
                    f"{folder / name} is damaged: it is missing, or does not match the hash on its card. "
                    "Restore it, or delete its folder to train it again"
                )
        return cls(folder, card)

    @classmethod
    def save(
        cls, stem: Path, tensors: Mapping[str, Tensor], snapshots: Mapping[int, Mapping[str, Tensor]], **card: Any
    ) -> Weights:
        """The folder's name is `stem`, followed by the card's key."""
        from safetensors.torch import save

        folder = stem.with_name(f"{stem.name}-{card['key']}")
        if folder.exists():
            return cls.open(folder)
        ladder = {f"{step}/{name}": value for step, part in snapshots.items() for name, value in part.items()}
        with atomic(folder) as draft:
            draft.mkdir()
            (draft / WEIGHTS).write_bytes(save(dict(tensors)))
            if ladder:
                (draft / SNAPSHOTS).write_bytes(save(ladder))
            hashes = {path.name: file_sha256(path) for path in sorted(draft.iterdir())}
            Card(**card, snapshots=sorted(snapshots), sha256=hashes).write(draft / CARD)
        return cls.open(folder)

    @classmethod
    def receive(cls, stem: Path, files: Mapping[str, bytes]) -> Weights:
        """Store the contents of a folder that was made elsewhere."""
        folder = stem.with_name(f"{stem.name}-{slug(Card.model_validate_json(files[CARD]).key)}")
        if not folder.exists():
            with atomic(folder) as draft:
                draft.mkdir()
                for name in files.keys() & {CARD, WEIGHTS, SNAPSHOTS}:
                    (draft / name).write_bytes(files[name])
        return cls.open(folder)

    def contents(self) -> dict[str, bytes]:
        """What `receive` takes."""
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def at(self, eps: float) -> Weights:
        """An ensemble's winner for this budget."""
        if not (stage := self.card.stage_at(eps)):
            return self
        found = {name: getattr(stage, name) for name in ("winner", "members", "validation_return")}
        return Weights(self.folder, self.card.model_copy(update=found), stage.tensors)

    @property
    def sha256(self) -> str:
        return self.card.sha256[WEIGHTS]

    def tensors(self, snapshot: int | None = None) -> dict[str, Tensor]:
        from safetensors.torch import load_file

        stored = load_file(self.folder / WEIGHTS).items()
        tensors = {name.removeprefix(self.prefix): value for name, value in stored if name.startswith(self.prefix)}
        if snapshot is not None:
            for name, value in load_file(self.folder / SNAPSHOTS).items():
                if name.startswith(f"{snapshot}/"):
                    tensors[name.partition("/")[2]] = value
        return tensors


def cache() -> Path:
    """Where newly trained weights go. It is laid out like a zoo folder."""
    return home() / "weights"


def read_card(folder: Path) -> Card:
    """Finding one set of weights reads the cards of many, so each is remembered until its file changes."""
    path = folder.absolute() / CARD
    stat = path.stat() if path.is_file() else None
    return _read_card(path, stat and (stat.st_mtime_ns, stat.st_size, stat.st_ino))


@lru_cache(maxsize=4096)
def _read_card(path: Path, version: object) -> Card:
    return upgrade.card(Card.read(path))


def stamp() -> str:
    """A name for something that is set aside now."""
    return f"{date.today()}-{uuid.uuid4().hex[:6]}"


def folders(roots: Iterable[Path]) -> list[Path]:
    return [folder for root in roots for folder in sorted(root.glob("[!._]*/[!.]*")) if folder.is_dir()]
