"""The rollout loop: env, attack, budget check, victim, env."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Attack, AttackContext, RecurrentPolicy, State, StepContext
from robustbench_rl.kit.frames import push
from robustbench_rl.kit.rng import Streams
from robustbench_rl.plugin import Threat
from robustbench_rl.sim.audit import Audit
from robustbench_rl.sim.budget import Budget
from robustbench_rl.sim.foresight import Foresight
from robustbench_rl.sim.simulators import DeviceSimulators, NoAction, Simulators
from robustbench_rl.sim.victim import Victim, VictimProbe, map_rows

SETTLE_EVERY = 100  # steps between readings of the budget, each of which takes time and makes a GPU wait


@dataclass(frozen=True, kw_only=True)
class Adversary:
    attack: Attack | None
    """None leaves every observation as it is, at no cost."""
    threat: Threat
    scale: Tensor | None = None
    """The size of one of the threat's units in each dimension, unless they are raw."""
    protocol: str = "strict"


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of the episodes that were still running, for an observer. `rows` are their places in the shard."""

    rows: NDArray[Any]
    observation: NDArray[Any]
    action: NDArray[Any]
    reward: NDArray[Any]
    next_observation: NDArray[Any]
    terminated: NDArray[Any]


Tracer = Callable[[Tensor, Tensor, Tensor], None]
"""Gets the first episode's true frame, the frame that was delivered, and the filters' estimate, at each step."""


@dataclass(kw_only=True)
class Outcome:
    returns: list[float] = field(default_factory=list)
    max_used: float = 0.0
    used: list[float] = field(default_factory=list)
    """Under a bounded threat, what each episode's attack spent: in all, or at a mean step."""
    flags: set[str] = field(default_factory=set)


@contextmanager
def isolated(device: torch.device, threads: int = 1) -> Iterator[None]:
    """Fix what rounding depends on, and leave the caller's random state and settings as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), _full_precision(device):
            yield
    finally:
        torch.set_num_threads(before)


def _full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """By default, cuDNN keeps 10 bits of each input to a convolution, which is enough to change an action."""
    if device.type == "cpu":
        return nullcontext()
    cudnn = torch.backends.cudnn
    return cudnn.flags(enabled=cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False)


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
    outcome, returns = Outcome(), np.zeros(episodes)
    attacker = (
        _Attacker(adversary, victim, streams, outcome, episodes, device)
        if adversary and adversary.attack is not None
        else None
    )
    disclosed = adversary.threat if adversary and adversary.protocol == "paper" else None
    slots, state = np.arange(episodes), None
    last_action = torch.zeros(episodes, task.action_size, device=device)

    rows = torch.arange(episodes, device=device)
    on_device = task.make_device_envs and device.type != "cpu" and not observer
    envs = (DeviceSimulators if on_device else Simulators)(task, episodes, device)

    audited, settled = audit.watching() if audit else nullcontext(), attacker.settling() if attacker else nullcontext()
    with isolated(device), torch.no_grad(), settled, audited, closing(envs):
        starts = [seeds.reset_seed(seed, shard * task.shard_size + i) for i in range(episodes)]
        true = envs.reset(slots, starts)
        if audit:
            audit.started(envs, starts, true)
        frames = envs.frames if isinstance(envs, Simulators) else None
        for step in range(min(task.horizon, horizon or task.horizon)):
            context = StepContext(
                step=step,
                last_action=last_action,
                rng=streams.open("victim", step, rows),
                threat=disclosed,
                explore=explore,
            )
            observation, mask = attacker.deliver(true, rows, state, context, envs, slots) if attacker else (true, None)
            if mask is not None:
                context = replace(context, mask=mask)
            traced = (true[0].clone(), observation[0].clone()) if tracer and slots[0] == 0 else None

            # The only place where the victim's state advances.
            streams.seed_global("victim", step, device)
            response, state = (audit or victim).respond(observation, state, context)
            if tracer and traced:
                tracer(*traced, response.policy_input[0, -len(traced[0]) :])

            try:
                true, reward, ended = envs.step(slots, rows, response)
            except NoAction:
                who = "the policy" if response.policy_input.isfinite().all() else "a defense's filter"
                raise ComponentError(f"{who} returned NaN or infinity at step {step}") from None
            except ComponentError as error:
                raise ComponentError(f"{error} at step {step}") from None
            returns[slots] += reward
            if audit:
                audit.stepped(slots, true, reward)
            if observer and isinstance(envs, Simulators):
                seen = {"action": envs.action, "next_observation": envs.frames, "terminated": envs.terminated}
                observer(Step(rows=slots, observation=frames, reward=reward, **seen))  # type: ignore[arg-type]
                frames = envs.frames[~ended]

            last_action = victim.as_last_action(response.action)
            if ended.any():
                if len(slots := slots[~ended]) <= stragglers:
                    break
                keep = torch.as_tensor(np.flatnonzero(~ended), device=device)
                rows, true, last_action, state = map_rows(itemgetter(keep), (rows, true, last_action, state))
                if attacker:
                    attacker.keep(keep)

    if attacker:
        attacker.finish()
    if audit:
        outcome.flags |= audit.flags
    outcome.returns = returns.tolist()
    return outcome


def smoothing_noise(victim: Victim, *, seed: int, shard: int, steps: int, device: torch.device) -> Tensor:
    """What a smoothed victim added to each frame of a whole shard. It is the first draw of each step's stream."""
    if victim.sigma is None:
        raise ComponentError("the victim's first filter is not smoothing, so its frames have no known noise")
    size, frame = victim.task.shard_size, victim.task.observation_space.shape
    streams, rows = Streams(seed, range(shard, shard + 1), size), torch.arange(size, device=device)
    return victim.sigma * torch.stack([streams.open("victim", t, rows).normal((size, *frame)) for t in range(steps)])


class _Attacker:
    """The attack's side of one shard: its budget, its memory and the true frames."""

    def __init__(
        self,
        adversary: Adversary,
        victim: Victim,
        streams: Streams,
        outcome: Outcome,
        episodes: int,
        device: torch.device,
    ) -> None:
        assert adversary.attack is not None
        self._attack = adversary.attack
        self._adversary, self._victim, self._streams, self._outcome = adversary, victim, streams, outcome
        scale = torch.ones(()) if adversary.scale is None else adversary.scale
        self._budget = Budget(victim.task, adversary.threat, scale.to(device), episodes)
        self._memory: dict[str, Tensor] = {}
        self._true_input: Tensor | None = None
        self._unattacked: State = None
        self._random_victim = False

    def deliver(
        self,
        true: Tensor,
        rows: Tensor,
        state: Any,
        context: StepContext,
        envs: Simulators | DeviceSimulators,
        slots: NDArray[Any],
    ) -> tuple[Tensor, Tensor | None]:
        task, streams, step = self._victim.task, self._streams, context.step
        self._true_input = push(self._true_input, true.clone(), task.frames)
        unattacked = self._unattacked
        if isinstance(self._victim.policy, RecurrentPolicy):
            streams.seed_global("unattacked", step, true.device)
            beside = replace(context, rng=streams.open("unattacked", step, rows))
            self._unattacked = self._victim.decide(self._true_input, map_rows(torch.clone, unattacked), beside)[1]
        if step == 0 and self._adversary.protocol == "paper":
            return true, None
        probe_context = replace(context, rng=streams.open("probe", step, rows))
        probe = VictimProbe(self._victim, state, probe_context, self._random_victim, unattacked)
        real = Foresight(
            victim=self._victim, envs=envs, slots=slots, observation=true, state=state, context=probe_context
        )
        attack_context = AttackContext(
            task=task,
            step=step,
            victim=probe,
            true_input=self._true_input,
            rng=streams.open("attack", step, rows),
            episode_rng=streams.open("attack", -1, rows),
            memory=self._memory,
            flag=self._outcome.flags.add,
            rows=rows.clone(),
            _ball=self._budget.ball(true, rows),
            _fork=real.fork,
        )
        streams.seed_global("attack", step, true.device)
        with torch.enable_grad():
            proposal = self._attack.perturb(true.clone(), attack_context)
        self._random_victim = probe.random
        delivered = self._budget.deliver(true, proposal, rows)
        if step % SETTLE_EVERY == 0:
            self.settle()
        return delivered

    def settle(self) -> None:
        self._outcome.max_used = self._budget.settle()

    @contextmanager
    def settling(self) -> Iterator[None]:
        """A broken threat is the cause to name, whatever else went wrong before the budget was next read."""
        try:
            yield
        except Exception:
            self.settle()
            raise

    def finish(self) -> None:
        self._outcome.max_used, self._outcome.used, flags = self._budget.close()
        self._outcome.flags |= flags

    def keep(self, rows: Tensor) -> None:
        kept = self._memory, self._true_input, self._unattacked
        self._memory, self._true_input, self._unattacked = map_rows(lambda x: x[rows].detach(), kept)
