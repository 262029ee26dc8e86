"""Each part of the runner against its yardstick, side by side in one run, on an idle machine.

Usage: python benchmarks/speed.py [--d3rlpy PYTHON] [NAME...]. It needs [dev]. d3rlpy pins an old Gymnasium, so name
the Python of an environment that has it. The two sides take turns, and the median of their ratios is printed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import mujoco
import torch

import robustbench_rl
from robustbench_rl import kit
from robustbench_rl.evaluation.rollout import rollout
from robustbench_rl.kit.graphs import SWITCH
from robustbench_rl.progress import Reporter
from robustbench_rl.workflow.building import build
from robustbench_rl.workflow.building.assets import Assets
from robustbench_rl.workflow.planning.catalog import Catalog

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
HOPPER = "hopper-medium-replay"


def seconds(work, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def compare(name, target, ours, theirs, unit, rounds=3):
    """Each side returns its rate."""
    rates = [(ours(), theirs()) for _ in range(rounds)]
    one, other = (statistics.median(side) for side in zip(*rates, strict=True))
    ratio = statistics.median(a / b for a, b in rates)
    print(f"| {name} | {one:,.4g} against {other:,.4g} {unit} | {ratio:.3g} | {target} |", flush=True)


def entry(task, agent, defense="none"):
    catalog = Catalog()
    return catalog.victim(catalog.tasks(task)[0], agent, defense)


def victim(*specs):
    found = entry(*specs)
    return build.victim(found, {each.key: each.find() for each in found.trainings}, CPU)


def scoring(call=robustbench_rl.run, **options):
    """The wall time of a whole call: planning, loading, the episodes and storing the result."""
    with tempfile.TemporaryDirectory() as out:
        return seconds(lambda: call(out=out, quiet=True, device="cpu", **{"jobs": 1} | options))


def physics(task, steps):
    """Bare `mj_step`'s rate for the steps of a recorded rollout, with the same controls and so the same contacts."""
    with closing(task.make_envs(len(steps[0].rows))) as envs:
        envs.reset(steps[0].rows, steps[0].rows.tolist())
        model, skip, spent = envs._env.model, envs._env.frame_skip, 0.0
        for step in steps:
            data = [envs._data[row] for row in step.rows]
            for each, action in zip(data, step.action, strict=True):
                each.ctrl[:] = action
            spent += seconds(lambda data=data: [mujoco.mj_step(model, each, skip) for each in data])
    return sum(len(step.rows) for step in steps) / spent


def locomotion(_):
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    for task in ("hopper", "halfcheetah"):
        agent, steps = victim(task, "sac"), []
        rollout(agent, seed=0, shard=0, episodes=20, device=CPU, observer=steps.append)
        count = sum(len(step.rows) for step in steps)

        def ours(task=task, spec="sac", count=count):
            return count / scoring(task=task, agent=spec, attack="none")

        compare(f"`{task}`, against bare `mj_step`", "0.7", ours, partial(physics, agent.task, steps), "steps/s")

        # The zoo's actor as an SB3 checkpoint, with the statistics folded into its first layer.
        model = SAC("MlpPolicy", agent.task.env_id, buffer_size=1, policy_kwargs={"net_arch": [128, 128]}, device="cpu")
        layers, norm, actor = agent.policy.actor.layers, agent.policy.standardize, model.policy.actor
        first = layers[0].weight / norm.std
        actor.latent_pi[0].load_state_dict({"weight": first, "bias": layers[0].bias - first @ norm.mean})
        actor.latent_pi[2].load_state_dict(layers[2].state_dict())
        actor.mu.load_state_dict(
            {key: value[: agent.task.action_size] for key, value in layers[4].state_dict().items()}
        )

        def theirs(size, episodes=20, model=model, env_id=agent.task.env_id):
            with closing(make_vec_env(env_id, size, seed=0)) as envs:
                start = time.perf_counter()
                _, lengths = evaluate_policy(model, envs, episodes, return_episode_rewards=True)
                return sum(lengths) / (time.perf_counter() - start)

        best = max((5, 10, 20), key=lambda size, theirs=theirs: theirs(size, size))
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.zip"))
            same = lambda ours=ours, path=path: ours(spec=f"sb3:path={path}")  # noqa: E731
            against = lambda theirs=theirs, best=best: theirs(best)  # noqa: E731
            compare(f"`{task}`, against SB3 at {best} envs", "1.5", same, against, "steps/s")


def certificate(_):
    policy, env = victim("cartpole-1", "dqn", "camp").policy, gymnasium.make("CartPole-v1", max_episode_steps=200)

    def one_episode():
        observation, ended = env.reset()[0], False
        while not ended:
            action = policy(torch.from_numpy(observation)[None] + 0.2 * torch.randn(4)).argmax()
            observation, _, *ends, _ = env.step(int(action))
            ended = any(ends)

    def ours():
        return 10_000 / scoring(robustbench_rl.certify, defense="camp")

    compare("A CartPole certificate", "40", ours, lambda: 1 / seconds(one_episode, 40), "episodes/s")


def decisions(spec, batch, device, repeats):
    found = entry(HOPPER, "cql", spec)
    denoiser = build.filter_of(found.task.built, found.defenses[0], None, device)
    frame, history = torch.randn(batch, 11, device=device), torch.randn(batch, 4, 11, device=device)
    rng = kit.Rng(torch.Generator(device), torch.arange(batch, device=device), batch)
    context = kit.StepContext(step=1, last_action=torch.zeros(batch, 3, device=device), rng=rng)
    with torch.no_grad():
        seconds(lambda: denoiser(frame, history, context), 5)
        return batch / seconds(lambda: denoiser(frame, history, context), repeats)


def denoising(_):
    ours, theirs = (lambda: decisions("dmbp", 20, CPU, 200)), (lambda: decisions("dmbp:preset=paper", 1, CPU, 5))
    compare("A DMBP decision", "100", ours, theirs, "decisions/s")


def updating(agent, device, defense="none"):
    training, assets = entry(HOPPER, agent, defense).trainings[-1], Assets(reporter=Reporter(True), device=device)
    learner, steps = assets.learner(training, assets.dataset(training.task), Counter()), iter(range(10**6))
    seconds(lambda: learner.update(next(steps)), 10)
    return lambda repeats: 1 / seconds(lambda: learner.update(next(steps)), repeats)


def updates(options):
    if not options.d3rlpy:
        print("| TD3+BC and CQL updates | not measured: give --d3rlpy | | 1.3 |")
        return
    words = [options.d3rlpy, Path(__file__).with_name("d3rlpy_updates.py")]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        for name, preset, repeats in (
            ("td3bc", "compact", 200),
            ("td3bc", "paper", 100),
            ("cql", "compact", 80),
            ("cql", "paper", 8),
        ):
            spec = f"{name}:preset={preset}"
            config, ours = entry(HOPPER, spec).agent.values, updating(spec, CPU)

            def theirs(name=name, config=config, repeats=repeats):
                print(json.dumps([name, config, repeats]), file=other.stdin, flush=True)
                return float(next(line for line in other.stdout if line.startswith("rate")).split()[1])

            compare(f"`{spec}` updates, against d3rlpy", "1.3", lambda o=ours, r=repeats: o(r), theirs, "updates/s")


def grid(_):
    def rate(jobs):
        words = f"-m robustbench_rl run --agent cql --defense dmbp --device cpu --jobs {jobs} --out"
        with tempfile.TemporaryDirectory() as out:
            return (
                14
                * 60
                / seconds(
                    lambda: subprocess.run([sys.executable, *words.split(), out], check=True, capture_output=True)
                )
            )

    compare("The README's grid, on two cores against one", "1.7", lambda: rate(2), lambda: rate(1), "cells/min", 1)


def cuda(_):
    import os

    if not torch.cuda.is_available():
        print("| CUDA graphs | not measured: there is no CUDA device | | 3 |")
        return

    def switched(eager, measure):
        os.environ[SWITCH] = "1" * eager
        return measure()

    work = {
        f"`{name}` updates": lambda name=name: updating(f"{name}:preset=paper", CUDA)(300)
        for name in ("td3bc", "cql", "rorl")
    }
    work["`dmbp` updates"] = lambda: updating("cql", CUDA, "dmbp:preset=paper")(30)
    work["`dmbp:preset=paper` decisions"] = lambda: decisions("dmbp:preset=paper", 1, CUDA, 100)
    for name, measure in work.items():
        compare(
            f"{name}, graphs against eager",
            "3",
            lambda m=measure: switched(False, m),
            lambda m=measure: switched(True, m),
            "a second",
        )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (locomotion, certificate, denoising, updates, grid, cuda)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy", metavar="PYTHON")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(parts)}; default: all")
    asked = parser.parse_args()
    torch.set_num_threads(1)
    print("| Work | Rates | Ratio | Target |\n|---|---|---|---|")
    for part in asked.names or parts:
        parts[part](asked)
