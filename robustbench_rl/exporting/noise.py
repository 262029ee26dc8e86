"""A victim's noise, which stays random in its file, and is pinned only while that file is checked.

Every draw is restated as standard normal or uniform noise. Both formats can draw those two, and a check can give the
victim and its file the same numbers in their place.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from robustbench_rl.kit import Rng

POOL = 4_099  # a prime, so that the rows of a draw do not repeat
NORMAL = torch.randn(POOL, generator=torch.Generator().manual_seed(0))
UNIFORM = torch.rand(POOL, generator=torch.Generator().manual_seed(1))


class GlobalRng(Rng):
    """Draws from torch's global generator, which a trace can record."""

    def __init__(self) -> None:
        pass

    def repeat(self, count: int) -> Rng:
        return self

    def select(self, rows: Tensor) -> Rng:
        return self

    def _draw(self, sampler: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        return sampler(shape)


class Draws(TorchFunctionMode):
    """Meanwhile, torch's usual samplers draw through `randn` and `rand`. If `pinned`, those read the two pools."""

    def __init__(self, *, pinned: bool) -> None:
        super().__init__()
        normal: Any = partial(_from_pool, NORMAL) if pinned else torch.randn
        uniform: Any = partial(_from_pool, UNIFORM) if pinned else torch.rand

        def sized(draw: Any, *sizes: Any, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
            shape = size or (sizes[0] if isinstance(sizes[0], Sequence) else sizes)
            return draw(shape).to(dtype or torch.float32)

        def like(draw: Any, input: Tensor, dtype: Any = None, **_: Any) -> Tensor:
            return draw(input.shape).to(dtype or input.dtype)

        def gaussian(mean: Any = 0.0, std: Any = 1.0, size: Any = None, **_: Any) -> Tensor:
            return mean + std * normal(size or (mean + std).shape)

        def whole(*given: Any, **named: Any) -> Tensor:
            *ends, size = *given, *(named[key] for key in ("low", "high", "size") if key in named)
            low, high = [0, *ends][-2:]
            return (low + (uniform(size) * (high - low)).long().clamp_max(high - low - 1)).to(named.get("dtype"))

        def categorical(input: Tensor, num_samples: int, *_: Any, **__: Any) -> Any:
            if num_samples != 1:
                return NotImplemented
            return (input / -uniform(input.shape).clamp(1e-20, 1 - 1e-7).log()).argmax(-1, keepdim=True)

        self._rules: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys((torch.randn, torch.ops.aten.randn.default), partial(sized, normal)),
            **dict.fromkeys((torch.rand, torch.ops.aten.rand.default), partial(sized, uniform)),
            **dict.fromkeys((torch.multinomial, Tensor.multinomial), categorical),
            torch.randn_like: partial(like, normal),
            torch.rand_like: partial(like, uniform),
            torch.normal: gaussian,
            torch.randint: whole,
            torch.bernoulli: lambda input, **_: (uniform(input.shape) < input).to(input.dtype),
            Tensor.normal_: lambda x, mean=0.0, std=1.0, **_: x.copy_(gaussian(mean, std, x.shape)),
            Tensor.uniform_: lambda x, low=0.0, to=1.0, **_: x.copy_(low + (to - low) * uniform(x.shape)),
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        rule = self._rules.get(func) if kwargs.get("generator") is None else None
        drawn = rule(*args, **kwargs) if rule else NotImplemented
        return func(*args, **kwargs) if drawn is NotImplemented else drawn


def _from_pool(pool: Tensor, shape: Sequence[int]) -> Tensor:
    return pool[torch.arange(math.prod(shape)) % POOL].view(tuple(shape))
