"""What one process remembers for one request, so that it builds each task and loads each model once."""

import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from robustbench_rl.spec.catalog import Catalog

T = TypeVar("T")

KEPT_MODELS = 8


class Session:
    """It travels to a worker as its name, and there stands for that worker's own memory."""

    def __init__(self, name: str | None = None) -> None:
        self.name, self.catalog = name or uuid.uuid4().hex, Catalog()
        self._models: dict[object, Any] = {}

    def model(self, key: object, load: Callable[[], T]) -> T:
        model = self._models[key] = self._models.pop(key) if key in self._models else load()
        if len(self._models) > KEPT_MODELS:
            del self._models[next(iter(self._models))]
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return _session, (self.name,)


@lru_cache(maxsize=2)
def _session(name: str) -> Session:
    return Session(name)
