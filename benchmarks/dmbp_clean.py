"""What default DMBP costs each bundled agent with no attack. Usage: python benchmarks/dmbp_clean.py [SEED] [SB3_ZIP]

It prints normalised scores without DMBP and with it, on every task that has DMBP's weights, and exits with 1 if an
agent keeps under 95%. SB3_ZIP is a Stable-Baselines3 checkpoint for Hopper, with any NAME.vecnormalize.pkl beside it.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import robustbench_rl

TARGET, EPISODES = 0.95, 50
ONLINE = ["ppo", "sac"]
AGENTS = {
    "hopper-medium-replay": ["bc", "bcq", "cql", "diffusion-ql", "iql", "rorl", "td3bc", *ONLINE],
    **{f"{name}-medium-replay": ["cql", "iql", "td3bc", *ONLINE] for name in ("walker2d", "halfcheetah")},
    **{f"{name}-expert": ["bc", "td3bc", *ONLINE] for name in ("hopper", "walker2d", "halfcheetah")},
    **{f"{name}-expert:dataset=robustbench-rl/{name}/dapg-v0": ["bc"] for name in ("door", "hammer")},
}


def sb3(path):
    statistics = Path(path).with_suffix(".vecnormalize.pkl")
    return f"sb3:path={path}" + (f",normalize={statistics}" if statistics.exists() else "")


def main(seed="0", checkpoint=None):
    least = 1
    print("| Task | Agent | Alone | Behind DMBP | Kept |\n|---|---|---|---|---|")
    for task, agents in AGENTS.items():
        if "dapg" in task and not find_spec("gymnasium_robotics"):
            print(f"Skipped {task}, which needs gymnasium-robotics.", file=sys.stderr)
            continue
        for agent in agents + ([sb3(checkpoint)] if checkpoint and task.startswith("hopper") else []):
            with TemporaryDirectory() as out:
                cells = {"task": task, "agent": agent, "defense": ["none", "dmbp"], "attack": "none", "seed": int(seed)}
                results = robustbench_rl.run(**cells, episodes=EPISODES, train=False, jobs=1, out=out, quiet=True)
            alone, behind = (result.score for result in results)
            least = min(least, behind / alone)
            names = " | ".join(f"`{spec.partition(':')[0]}`" for spec in (task, agent))
            print(f"| {names} | {alone:.1f} | {behind:.1f} | {behind / alone:.1%} |", flush=True)
    return least < TARGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
