"""What is installed, as JSON values."""

from collections.abc import Iterator
from typing import Any

from robustbench_rl.errors import DamagedFileError
from robustbench_rl.plugin import TEST_TIME
from robustbench_rl.registry.discovery import KINDS, installed
from robustbench_rl.store import weights as store
from robustbench_rl.store.weights import Weights


def components(plural: str) -> Iterator[dict[str, Any]]:
    registry = installed()
    for name, plugin in sorted(registry.all(KINDS[plural]).items()):
        yield {
            "name": name,
            "kind": plugin.kind,
            "summary": plugin.summary,
            "package": registry.packages[plugin],
            "revision": plugin.revision,
            "keys": {
                key: {
                    "required": field.is_required(),
                    "default": None if field.is_required() else field.get_default(call_default_factory=True),
                    "description": field.description,
                    "test_time": TEST_TIME in field.metadata,
                }
                for key, field in plugin.config.model_fields.items()
            },
        }


def zoo() -> Iterator[dict[str, Any]]:
    """Weights in the zoo folders and the user's cache, each checked against its card."""
    for folder in store.folders([*installed().zoos, store.cache()]):
        found = {"kind": "weights", "folder": str(folder)}
        try:
            card = Weights.open(folder).card
        except DamagedFileError as error:
            yield {"name": folder.name, **found, "problem": str(error)}
        else:
            name = " with ".join(filter(None, [card.agent, card.defense]))
            name = f"{card.attack} against {name}" if card.attack else name
            shown = {"task", "agent", "defense", "attack", "seed", "steps", "validation_return", "command"}
            yield {"name": name, **found, **card.model_dump(include=shown), "problem": None}
