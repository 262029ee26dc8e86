"""Frame stacks: frames joined along their first axis, oldest first."""

import torch
from torch import Tensor


def push(stack: Tensor | None, frame: Tensor, frames: int) -> Tensor:
    """The stack with a new frame. An episode's first frame fills the whole of it."""
    if frames == 1:
        return frame
    if stack is None:
        return torch.cat([frame] * frames, 1)
    return torch.cat([stack[:, frame.shape[1] :], frame], 1)


def push_or_start(stack: Tensor | None, frame: Tensor, frames: int, first: Tensor) -> Tensor:
    """The same, for episodes that start at different times. `first` is True in the rows whose episode starts now."""
    if frames == 1:
        return frame
    return push(None, frame, frames).where(first.view(-1, *[1] * (frame.ndim - 1)), push(stack, frame, frames))
