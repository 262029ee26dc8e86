"""`infill=direct`: a network that is told which dimensions are hidden, and fills them in at one pass.

This is not in the paper. Its Algorithm 1 adds noise to the known dimensions, which loses what their exact changes say
about the hidden ones: a speed, for one, follows from two positions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Standardizer, mlp
from robustbench_rl.plugin import Episode, Task
from robustbench_rl_plugins.defenses.dmbp.network import remember

PAST = 2  # the most estimates that it looks back on
LARGEST_CHANGE = 20  # in stds of a step's change; a larger one is clipped
STREAMS, STRIDE, LIFE = 256, 4, 100  # followed at once; their steps in an update; their mean length


class DirectInfiller(nn.Module):
    """It predicts how each hidden dimension has changed since the last estimate."""

    def __init__(self, states: int, actions: int, history: int, hidden: int) -> None:
        super().__init__()
        self.past = min(history, PAST)
        self.standardize, self.changes = Standardizer(states), Standardizer(states)
        inputs = (self.past + 2) * states + actions
        self.layers, self.shortcut = mlp([inputs, *[hidden] * 3, states], nn.SiLU), nn.Linear(inputs, states)
        nn.init.zeros_(self.shortcut.weight)

    def fit(self, episodes: Sequence[Episode]) -> None:
        states = [torch.tensor(episode.observations).float() for episode in episodes]
        self.standardize.fit(torch.cat(states))
        self.changes.fit(torch.cat([each.diff(dim=0) for each in states]))

    def forward(self, observation: Tensor, history: Tensor, action: Tensor, mask: Tensor) -> Tensor:
        held = torch.where(mask, history[:, -1], observation)
        changes = torch.cat([history[:, -self.past :], held[:, None]], 1).diff(dim=1) / self.changes.std
        parts = self.standardize(held), changes.flatten(1).clamp(-LARGEST_CHANGE, LARGEST_CHANGE), action, mask
        inputs = torch.cat(parts, 1)
        return torch.where(mask, held + self.changes.std * (self.layers(inputs) + self.shortcut(inputs)), observation)


class Stretches(nn.Module):
    """Stretches of the dataset, with up to half of their dimensions hidden, that are followed from update to update.

    So the history holds the errors that build up over many steps, though gradients go back only a few.
    """

    states: Tensor
    actions: Tensor
    before: Tensor
    after: Tensor
    """For each frame of the dataset: the action that led to it, and its episode's steps before and after it."""
    row: Tensor
    history: Tensor
    mask: Tensor
    offset: Tensor

    def __init__(self, task: Task, episodes: Sequence[Episode], shift: float) -> None:
        super().__init__()
        self.shift = shift
        actions = [torch.tensor(episode.actions) for episode in episodes]
        if task.discrete:
            actions = [F.one_hot(each.long(), task.action_size) for each in actions]
        data = {
            "states": [torch.tensor(episode.observations).float() for episode in episodes],
            "actions": [F.pad(each.float(), (0, 0, 1, 0)) for each in actions],
            "before": [torch.arange(len(each) + 1) for each in actions],
            "after": [torch.arange(len(each), -1, -1) for each in actions],
        }
        for name, parts in data.items():
            self.register_buffer(name, torch.cat(parts), persistent=False)
        frames, size = self.states.shape
        self.register_buffer("row", torch.full((STREAMS,), frames - 1))  # at an episode's end, so each starts afresh
        self.register_buffer("history", torch.zeros(STREAMS, PAST, size))
        self.register_buffer("mask", torch.zeros(STREAMS, size, dtype=torch.bool))
        self.register_buffer("offset", torch.zeros(STREAMS, size))

    def loss(self, network: DirectInfiller) -> Tensor:
        """Move each stream on. The loss is the mean absolute error in stds, which a lost stream cannot swamp."""
        self._restart()
        history, row, terms = self.history, self.row, []
        for _ in range(STRIDE):
            inside = self.after[row] > 0
            row = row + inside
            state = self.states[row] + self.offset
            estimate = network(state, history, self.actions[row], self.mask)
            history = remember(history, estimate)
            error = ((estimate - state) / network.standardize.std).square().add(1e-4).sqrt()
            terms.append((error * (self.mask & inside[:, None])).sum())
        self.row.copy_(row)
        self.history.copy_(history.detach())
        return torch.stack(terms).mean() / self.mask.sum()

    def _restart(self) -> None:
        """Those that have ended, and a few others, start again at a random frame with a new mask."""
        (frames, size), device = self.states.shape, self.row.device
        again = (self.after[self.row] == 0) | (torch.rand(STREAMS, device=device) < STRIDE / LIFE)
        row = torch.randint(frames, (STREAMS,), device=device)
        hidden = torch.randint(1, max(1, size // 2) + 1, (STREAMS, 1), device=device)
        mask = torch.rand_like(self.offset).argsort(1) < hidden
        offset = self.shift * torch.randn_like(self.offset) * mask
        back = torch.arange(PAST - 1, -1, -1, device=device).minimum(self.before[row, None])
        history = self.states[row[:, None] - back] + offset[:, None]
        for kept, new in ((self.row, row), (self.mask, mask), (self.offset, offset), (self.history, history)):
            kept.copy_(new.where(again.view(-1, *[1] * (new.ndim - 1)), kept))
