#!/usr/bin/env bash
# The data behind the published Kitchen results. See public.py first.
set -euo pipefail
cd "$(dirname "$0")"
robustbench-rl collect --task kitchen-complete --agent python:factory=public.py:microwave --steps 14000 \
    --id robustbench-rl/kitchen/microwave-v0 \
    --description "Rollouts of a policy that only opens the microwave (github.com/cybernetic-m/DAgger4Robotics, MIT), \
with Gaussian noise of 0.1 on its actions. This is not D4RL's data."
