"""Turning off training mode in the networks inside a function, which `eval()` cannot reach."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType
from typing import Any

from torch import nn


@contextmanager
def evaluating(function: object) -> Iterator[None]:
    """Meanwhile, each network that the function holds or calls is as in `eval()`. Afterwards it is as it was."""
    switched: list[nn.Module] = []

    def switch(network: object, *_: object) -> None:
        if isinstance(network, nn.Module) and network.training:
            for each in network.modules():
                if each.training:
                    switched.append(each)
                    each.training = False

    try:
        for held in _variables(function):  # a method other than __call__ sets off no hook
            switch(held)
        with nn.modules.module.register_module_forward_pre_hook(switch):
            yield
    finally:
        for network in switched:
            network.training = True


def _variables(function: Any) -> Iterator[object]:
    """Its `self` and that one's attributes, and the enclosing and global variables that it uses."""
    yield (owner := getattr(function, "__self__", function))
    if not isinstance(owner, nn.Module):
        yield from getattr(owner, "__dict__", {}).values()
    if isinstance(function, partial):
        yield from (*_variables(function.func), *function.args, *function.keywords.values())
    if isinstance(function := getattr(function, "__func__", function), FunctionType):
        yield from map(function.__globals__.get, function.__code__.co_names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
