"""Playing a batch of episodes to their ends, with a victim and any attack on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Response, State, StepContext
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Array, DeviceSimulators, Simulators
from robustbench_rl.kit.step import Batch
from robustbench_rl.sim.attacker import Adversary, Attacker, attackers, settled
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.victim import Victim


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of the episodes that were still running, for an observer. `rows` are their places in the batch."""

    rows: NDArray[Any]
    observation: NDArray[Any]
    action: NDArray[Any]
    reward: NDArray[Any]
    next_observation: NDArray[Any]
    terminated: NDArray[Any]
    physics: NDArray[Any] | None = None
    """A row for each episode, under a fault of the physics."""


Tracer = Callable[[Tensor, Tensor, Tensor], None]
"""Gets the first episode's true frame, the frame that was delivered, and the filters' estimate, at each step."""


@dataclass(kw_only=True)
class Outcome:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    terminated: list[bool] = field(default_factory=list)
    """For each episode, whether the task ended it. Otherwise it was cut by time."""
    max_used: float = 0.0
    used: list[float] = field(default_factory=list)
    """Under a bounded threat, what each episode's attack spent: in all, or at a mean step."""
    flags: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, returns: Array, lengths: Array, terminated: Array, links: Sequence[Attacker]) -> "Outcome":
        """This closes the attacks' budgets. A chain has no one size, so only its flags are kept."""
        outcome = cls(returns=returns.tolist(), lengths=lengths.tolist(), terminated=terminated.tolist())
        for link in links:
            max_used, used, doubts = link.budget.close()
            outcome.flags |= doubts | link.flags
            if len(links) == 1:
                outcome.max_used, outcome.used = max_used, used
        return outcome


@contextmanager
def isolated(device: torch.device, threads: int = 1) -> Iterator[None]:
    """Fix what rounding depends on, and leave the caller's random state and settings as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    precision = nullcontext() if device.type == "cpu" else _full_precision()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), precision:
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _full_precision() -> Iterator[None]:
    """By default, cuDNN keeps 10 bits of each input to a convolution, which is enough to change an action."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        try:
            undo.enter_context(
                cudnn.flags(enabled=cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False)
            )
        except RuntimeError:  # the caller has set an `fp32_precision`, after which torch refuses the older way
            precisions = [(each, "fp32_precision", "ieee") for each in (cudnn.conv, cudnn.rnn)]
            for owner, name, value in [(cudnn, "benchmark", False), (cudnn, "deterministic", True), *precisions]:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield


def rollout(
    victim: Victim,
    adversary: Adversary | None = None,
    *,
    seed: int,
    shard: int,
    episodes: int,
    device: torch.device,
    explore: bool = False,
    observer: Callable[[Step], None] | None = None,
    tracer: Tracer | None = None,
    horizon: int | None = None,
    stragglers: int = 0,
    audit: Audit | None = None,
) -> Outcome:
    """Run `episodes` episodes as one batch, from which each leaves as it ends.

    They begin at the first of `shard`, and run on through the following shards. Each has the start and the random
    streams that it would have in its own shard, so the width of a batch changes only rounding. Torch's global
    generator and the noise in forks are the exceptions, because they serve a whole batch.

    Training may cut the batch short: after `horizon` steps, or once no more than `stragglers` episodes are left.
    Episodes whose returns will be stored have an `audit`.
    """
    task = victim.task
    streams = Streams(seed, range(shard, shard - (-episodes // task.shard_size)), task.shard_size)
    player = Player(victim, adversary.told if adversary else None, explore)
    links = attackers(adversary, player, streams, episodes, device)
    replayable = all(link.acts_on == "observations" for link in links)  # the audit knows only the victim's actions
    lengths, fell = np.zeros(episodes, int), np.zeros(episodes, bool)
    on_device = task.make_device_envs and device.type != "cpu" and not observer
    envs = (DeviceSimulators if on_device else Simulators)(task, episodes, device)

    def respond(frames: Tensor, state: State, context: StepContext) -> tuple[Response, State]:
        traced = (batch.frames[0].clone(), frames[0].clone()) if tracer and batch.slots[0] == 0 else None
        streams.seed_global("victim", batch.clock, device)
        response, state = (audit or victim).respond(frames, state, context)
        if tracer and traced:
            tracer(*traced, response.policy_input[0, -len(traced[0]) :])
        return response, state

    audited = audit.watching() if audit else nullcontext()
    with isolated(device), torch.no_grad(), settled(links), audited, closing(envs):
        starts = [seeds.reset_seed(seed, shard * task.shard_size + i) for i in range(episodes)]
        batch = Batch.start(envs, starts, task.horizon)
        if audit:
            audit.started(envs, starts, batch.frames)
        frames = envs.frames if isinstance(envs, Simulators) else None
        for _ in range(horizon or task.horizon):
            rng = streams.open("victim", batch.clock, batch.rows)
            reward, terminated, ended = player.step(batch, rng, respond, links)
            if audit and replayable:
                audit.stepped(batch.slots, batch.frames, reward)
            if observer and isinstance(envs, Simulators):
                seen = {"observation": frames, "action": envs.action, "next_observation": envs.frames}
                physics = None if batch.physics is None else batch.physics[batch.slots]
                observer(Step(rows=batch.slots, reward=reward, terminated=terminated, physics=physics, **seen))
                frames = envs.frames[~ended]
            if over := np.count_nonzero(ended):
                lengths[batch.slots], fell[batch.slots] = batch.steps, terminated
                if len(ended) - over <= stragglers:
                    break
                batch.drop()

    lengths[batch.slots] = batch.steps
    outcome = Outcome.of(batch.returns, lengths, fell, links)
    outcome.flags.update(audit.flags if audit else ())
    return outcome


def smoothing_noise(victim: Victim, *, seed: int, shard: int, steps: int, device: torch.device) -> Tensor:
    """What a smoothed victim added to each frame of a whole shard. It is the first draw of each step's stream."""
    if victim.sigma is None:
        raise ComponentError("the victim's first filter is not smoothing, so its frames have no known noise")
    size, frame = victim.task.shard_size, victim.task.observation_space.shape
    streams, rows = Streams(seed, range(shard, shard + 1), size), torch.arange(size, device=device)
    return victim.sigma * torch.stack([streams.open("victim", t, rows).normal((size, *frame)) for t in range(steps)])
