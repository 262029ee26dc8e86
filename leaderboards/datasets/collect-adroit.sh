#!/usr/bin/env bash
# The data behind the published Adroit results: of the tasks that you name, or else of all four. See public.py first.
set -euo pipefail
cd "$(dirname "$0")"
for name in ${@:-door hammer pen relocate}; do
    robustbench-rl collect --task "$name-expert" --agent "python:factory=public.py:$name" --steps 100000 \
        --id "robustbench-rl/$name/dapg-v0" \
        --description "Rollouts of DAPG's $name policy (Rajeswaran et al. 2018; github.com/aravindr93/hand_dapg, \
Apache-2.0), with Gaussian noise of 0.1 on its actions. This is not D4RL's data."
done
