#!/usr/bin/env bash
# The door and hammer datasets on which the zoo's Adroit weights are trained. dapg.py says which files it needs.
set -euo pipefail
cd "$(dirname "$0")"
for name in door hammer; do
    robustbench-rl collect --task "$name-expert" --agent "python:factory=dapg.py:$name" --steps 100000 \
        --id "robustbench-rl/$name/dapg-v0" \
        --description "Rollouts of DAPG's $name policy (Rajeswaran et al. 2018; github.com/aravindr93/hand_dapg, \
Apache-2.0), with Gaussian noise of 0.1 on its actions. This is not D4RL's data."
done
