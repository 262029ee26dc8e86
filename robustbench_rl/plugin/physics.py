"""Changing MuJoCo's physics. A row of physics is the factors on mass, friction, damping and gravity, then a force."""

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

NOMINAL = (1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0)
FACTORS = 4


def runs_on_mujoco(env: Any) -> bool:
    """Whether a Gymnasium environment keeps a MuJoCo `model` and `data`, as Gymnasium's own do."""
    kinds = [type(getattr(env.unwrapped, name, None)).__name__ for name in ("model", "data")]
    return kinds == ["MjModel", "MjData"]


def scaled_model(model: Any, physics: Sequence[float]) -> Any:
    """A model with the row's factors. It may be shared, and may be `model` itself, so it must not be changed."""
    factors = tuple(physics[:FACTORS])
    return model if factors == NOMINAL[:FACTORS] else _scaled_copy(model, factors)


def apply_force(model: Any, data: Any, physics: Sequence[float]) -> None:
    """The row's force acts at the centre of mass of the first body that can move, along the world's axes."""
    data.xfrc_applied[model.jnt_bodyid[0], :3] = physics[FACTORS:]


@lru_cache(maxsize=128)
def _scaled_copy(model: Any, factors: tuple[float, ...]) -> Any:
    _scale(model := copy.copy(model), factors)
    return model


def _scale(model: Any, factors: tuple[float, ...]) -> list[tuple[Any, Any]]:
    """Each of the model's arrays that is changed, with its values before.

    `mj_setConst` would also stiffen contacts and joint limits in step with the mass, which a load does not do. So the
    two constants that are sums of masses are updated here. `dof_M0` is the whole inertia of a body with no children.
    """
    mass, friction, damping, gravity = factors
    changes = [
        *((each, mass * each) for each in (model.body_mass, model.body_inertia, model.body_subtreemass)),
        (model.dof_M0, model.dof_M0 + (mass - 1) * (model.dof_M0 - model.dof_armature)),
        *((each, friction * each) for each in (model.geom_friction, model.pair_friction)),
        (model.dof_damping, damping * model.dof_damping),
        (model.opt.gravity, gravity * model.opt.gravity),
    ]
    before = [(array, array.copy()) for array, _ in changes]
    _write(changes)
    return before


def _write(changes: list[tuple[Any, Any]]) -> None:
    for array, values in changes:
        array[:] = values


class Adjustments:
    """The physics of Gymnasium environments. Their own code may hold their models, so those are changed in place."""

    def __init__(self) -> None:
        self._rows: dict[Any, tuple[float, ...]] = {}
        self._models: dict[Any, tuple[tuple[float, ...], list[tuple[Any, Any]]]] = {}
        """For each model that is changed now: its factors, and what its arrays held before."""

    def set(self, env: Any, physics: Sequence[float]) -> None:
        self._rows[id(env)] = tuple(physics)
        apply_force(env.unwrapped.model, env.unwrapped.data, physics)

    def prepare(self, env: Any) -> Any:
        """The environment, with its own factors in its model. Several environments may share one model."""
        if not (self._rows or self._models):
            return env
        model, factors = env.unwrapped.model, self._rows.get(id(env), NOMINAL)[:FACTORS]
        present, saved = self._models.get(model, (NOMINAL[:FACTORS], []))
        if factors != present:
            _write(saved)
            self._models.pop(model, None)
            if factors != NOMINAL[:FACTORS]:
                self._models[model] = factors, _scale(model, factors)
        return env

    def undo(self, env: Any) -> Any:
        """The environment, with the physics that it had."""
        if self._rows.pop(id(env), None):
            apply_force(env.unwrapped.model, env.unwrapped.data, NOMINAL)
        return self.prepare(env)
