"""Frame stacks: frames joined along their first axis, oldest first."""

import torch
from torch import Tensor


def push(stack: Tensor | None, frame: Tensor, frames: int, first: Tensor | None = None) -> Tensor:
    """The stack with a new frame. An episode's first frame fills the whole of it.

    Where episodes start at different times, `first` is True in the rows whose episode starts now.
    """
    if frames == 1:
        return frame
    if stack is None:
        return torch.cat([frame] * frames, 1)
    earlier = stack[:, frame.shape[1] :]
    if first is not None:
        earlier = push(None, frame, frames - 1).where(by_row(first, frame), earlier)
    return torch.cat([earlier, frame], 1)


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast over a batch."""
    return values.view(-1, *[1] * (like.ndim - 1))
