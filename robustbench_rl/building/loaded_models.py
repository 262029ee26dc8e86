"""The models that this process has loaded lately, so that a request's jobs load each once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
KEPT_MODELS = 8

_models: dict[object, Any] = {}


def kept(key: object, load: Callable[[], T]) -> T:
    model = _models[key] = _models.pop(key) if key in _models else load()
    if len(_models) > KEPT_MODELS:
        del _models[next(iter(_models))]
    return model


@contextmanager
def forgetting() -> Iterator[None]:
    """Whatever is kept is let go afterwards."""
    try:
        yield
    finally:
        _models.clear()
