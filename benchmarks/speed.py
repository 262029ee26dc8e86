"""Each part of the runner against its yardstick, side by side in one run.

The two sides take turns, and the median of their ratios is printed. It needs [dev], and an idle machine unless it
measures CPU time. d3rlpy pins an old Gymnasium, so name the Python of an environment that has it.
"""

import argparse
import json
import os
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
import numpy as np
import torch

import robustbench_rl
from robustbench_rl import kit
from robustbench_rl.building import build
from robustbench_rl.building.assets import Assets
from robustbench_rl.kit.simulators import DeviceSimulators, Simulators
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog

CPU = torch.device("cpu")
HOPPER, ROBOTS = "hopper-medium-replay", ("hopper", "walker2d", "halfcheetah")
MAIN_JOB = "run --agent cql --defense dmbp"
HEADER = "| Work | Rates | Ratio |\n|---|---|---|"

clock = time.perf_counter


def cpu_time():
    """With that of the child processes that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(work, repeats=1):
    start = clock()
    for _ in range(repeats):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (clock() - start) / repeats


def compare(name, ours, theirs, unit, rounds=3):
    """Each side returns its rate."""
    rates = [(ours(), theirs()) for _ in range(rounds)]
    one, other = (statistics.median(side) for side in zip(*rates, strict=True))
    ratio = statistics.median(a / b for a, b in rates)
    print(f"| {name} | {one:,.5g} against {other:,.5g} {unit} | {ratio:.3g} |", flush=True)


def entry(task, agent, defense="none"):
    catalog = Catalog()
    return catalog.victim(catalog.tasks(task)[0], agent, defense)


def victim(*specs):
    found = entry(*specs)
    return build.victim(found, {each.key: each.find() for each in found.trainings}, CPU)


def scoring(call=robustbench_rl.run, **options):
    """The time of a whole call: planning, loading, the episodes and storing the result."""
    with tempfile.TemporaryDirectory() as out:
        results = []
        spent = seconds(lambda: results.extend(call(out=out, quiet=True, **{"jobs": 1, "device": "cpu"} | options)))
    if unscored := [each.reason for each in results if each.status != "ok"]:
        raise RuntimeError(unscored[0])
    return spent


def scored(task, agent, attack="none"):
    """The episodes that `run` scores."""
    return robustbench_rl.load_victim(task=task, agent=agent).rollout(attack)


def physics(env_id, batches):
    """Bare `mj_step`'s rate in Gymnasium's model, with the starts and controls of these batches of episodes."""
    spent = 0.0
    for episodes in batches:
        envs = [gymnasium.make(env_id).unwrapped for _ in episodes]
        for env, episode in zip(envs, episodes, strict=True):
            env.reset(seed=episode.seed)
        model, skip = envs[0].model, envs[0].frame_skip
        for step in range(max(len(episode.actions) for episode in episodes)):
            data = []
            for env, episode in zip(envs, episodes, strict=True):
                if step < len(episode.actions):
                    env.data.ctrl[:] = episode.actions[step]
                    data.append(env.data)
            spent += seconds(lambda data=data, m=model, n=skip: [mujoco.mj_step(m, each, n) for each in data])
    return steps_of(batches) / spent


def steps_of(batches):
    return sum(len(episode.actions) for episodes in batches for episode in episodes)


def locomotion(_):
    attacks = ["none", "gaussian:eps=0.1", "uniform:eps=0.1"]
    for task in ("hopper", "halfcheetah"):
        batches = [scored(task, "sac", attack) for attack in attacks]

        def ours(task=task, batches=batches):
            return steps_of(batches) / scoring(task=task, agent="sac", attack=attacks)

        bare = partial(physics, entry(task, "sac").task.built.env_id, batches)
        compare(f"Three cells of `sac` on `{task}`, against bare `mj_step`", ours, bare, "steps/s")


def practice(task, device=CPU, steps=100):
    """A function that gives the practice environments' rate, with their restarts, and without the policy's time.

    `ppo` plays them under noise. Episodes are cut at random, so that neighbours are out of step as in a search.
    """
    agent, rng = victim(task, "ppo"), np.random.default_rng(0)
    count, policy = agent.task.practice_width, agent.policy.to(device)
    envs = (Simulators if device == CPU else DeviceSimulators)(agent.task.for_practice, count, device)
    slots, rows = np.arange(count), torch.arange(count, device=device)
    frames, context = envs.reset(slots, range(count)), kit.StepContext(step=0, last_action=None, rng=None)

    def rate():
        nonlocal frames
        spent = 0.0
        for _ in range(steps):
            with torch.no_grad():
                actions = policy.act(frames + 0.01 * torch.randn_like(frames), context)
            start = clock()
            frames, _, fallen, _ = envs.step(slots, rows, actions)
            ended = np.flatnonzero(fallen | (rng.random(count) < 1 / 300))
            frames[ended] = envs.reset(ended, rng.integers(10**9, 10**12, len(ended)).tolist())
            spent += clock() - start
        return steps * count / spent

    rate(), rate()
    return rate


def lanes(_):
    for task in ROBOTS:
        episodes = robustbench_rl.load_victim(task=task, agent="ppo").rollout("none", episodes=5)
        bare = partial(physics, entry(task, "ppo").task.built.env_id, [episodes])
        compare(f"The practice environments of `{task}`, against bare `mj_step`", practice(task), bare, "steps/s")


def as_sb3(agent):
    """The zoo's actor in SB3's default network of 2×256, whose other units are idle."""
    from stable_baselines3 import SAC

    model = SAC("MlpPolicy", agent.task.env_id, buffer_size=1, device="cpu")
    layers, norm, actor = agent.policy.actor.layers, agent.policy.standardize, model.policy.actor
    first, size = layers[0].weight / norm.std, agent.task.action_size
    for layer, weight, bias in (
        (actor.latent_pi[0], first, layers[0].bias - first @ norm.mean),
        (actor.latent_pi[2], layers[2].weight, layers[2].bias),
        (actor.mu, layers[4].weight[:size], layers[4].bias[:size]),
    ):
        layer.weight.data.zero_()[: len(weight), : weight.shape[1]] = weight
        layer.bias.data.zero_()[: len(bias)] = bias
    return model


def sb3(_):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    for task in ("hopper", "halfcheetah"):
        agent = victim(task, "sac")
        model, env_id = as_sb3(agent), agent.task.env_id

        def theirs(size, episodes=20, model=model, env_id=env_id):
            with closing(make_vec_env(env_id, size, seed=0)) as envs:
                start = clock()
                _, lengths = evaluate_policy(model, envs, episodes, return_episode_rewards=True)
                return sum(lengths) / (clock() - start)

        best = max((5, 10, 20), key=lambda size, theirs=theirs: theirs(size, size))
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.zip"))
            specs = {"task": f"gym:id={env_id}", "agent": f"sb3:path={path}"}
            count = steps_of([scored(**specs)])

            def ours(count=count, specs=specs):
                return count / scoring(**specs, attack="none")

            compare(
                f"An SB3 zip on `{specs['task']}`, against SB3 at {best} envs", ours, partial(theirs, best), "steps/s"
            )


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

    compare("A CartPole certificate", ours, lambda: 1 / seconds(one_episode, 40), "episodes/s")


def decisions(spec, batch, repeats, device=CPU):
    found = entry(HOPPER, "cql", spec)
    denoiser = build.filter_of(found.task.built, found.defenses[0], None, device)
    frame = torch.randn(batch, 11, device=device)
    rng = kit.Rng(torch.Generator(device), torch.arange(batch, device=device), batch)
    context = kit.StepContext(step=10, last_action=torch.zeros(batch, 3, device=device), rng=rng)
    with torch.no_grad():
        _, state = denoiser(frame, None, context)
        seconds(lambda: denoiser(frame, state, context), 5)
        return batch / seconds(lambda: denoiser(frame, state, context), repeats)


def denoising(_):
    theirs = partial(decisions, "dmbp:preset=paper", 1, 5)
    for preset in ("compact", "full"):
        ours = partial(decisions, f"dmbp:preset={preset}", 20, 200)
        compare(f"A DMBP decision, `{preset}`", ours, theirs, "decisions/s")


def updating(agent, device, defense="none", dataset=None, warm_up=10):
    training, assets = entry(HOPPER, agent, defense).trainings[-1], Assets(reporter=Reporter(True), device=device)
    learner, steps = assets.learner(training, dataset or assets.dataset(training.task), Counter()), iter(range(10**6))
    seconds(lambda: learner.update(next(steps)), warm_up)
    return lambda repeats: 1 / seconds(lambda: learner.update(next(steps)), repeats)


def updates(options):
    if not options.d3rlpy:
        print("| TD3+BC and CQL updates | not measured: give --d3rlpy | |")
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

            compare(f"`{spec}` updates, against d3rlpy", lambda o=ours, r=repeats: o(r), theirs, "updates/s")


def runs_an_hour(line, source=None):
    """Of a whole command, with nothing stored. `source` is a checkout to run in place of the installed package."""
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"ROBUSTBENCH_RL_HOME": folder}
        if source:
            variables["PYTHONPATH"] = os.pathsep.join(str(each.resolve()) for each in (source, source / "plugins"))
        words = [sys.executable, "-m", "robustbench_rl", *line.split()]
        return 3600 / seconds(lambda: subprocess.run(words, cwd=folder, env=variables, check=True, capture_output=True))


def on_two_cores(name, line):
    two, one = (partial(runs_an_hour, f"{line} --jobs {jobs}") for jobs in (2, 1))
    compare(f"{name}, on two cores against one", two, one, "runs/h", 1)


def grid(_):
    on_two_cores("The README's grid", f"{MAIN_JOB} --device cpu")


def members(_):
    on_two_cores("`auto` at low effort", "run --agent cql --attack auto:eps=0.0125,effort=low --device cpu")


def release(options):
    if not options.release:
        print("| The README's grid, against another release | not measured: give --release | |")
        return
    ours, theirs = (partial(runs_an_hour, f"{MAIN_JOB} --device cpu", source) for source in (None, options.release))
    compare("The README's grid, against another release", ours, theirs, "runs/h", 1)


if __name__ == "__main__":
    every = lanes, locomotion, sb3, certificate, denoising, updates, grid, members, release
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy", metavar="PYTHON")
    parser.add_argument("--release", metavar="FOLDER", type=Path, help="a checkout of another release")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, and only for work on one core")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(parts)}; default: all")
    asked = parser.parse_args()
    if unknown := set(asked.names) - set(parts):
        parser.error(f"there is no benchmark '{unknown.pop()}'. Choose from: {', '.join(parts)}")
    clock = cpu_time if asked.cpu_time else clock
    torch.set_num_threads(1)
    print(HEADER)
    for part in asked.names or parts:
        parts[part](asked)
