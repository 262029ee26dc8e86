"""The tutorial's regulariser, saved as the page says."""

import importlib
import re

import torch

import robustbench_rl
from helpers import ROOT
from own_code import write
from robustbench_rl import testing

BLOCKS = re.findall(r"```python\n# calm/(\S+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.S)


def test_it_is_short_conforms_and_calms_the_policy(project):
    assert len(BLOCKS) == 2 and sum(len(code.splitlines()) for _, code in BLOCKS) < 30
    write(dict(BLOCKS))
    (calm,) = importlib.import_module("robustbench_rl_calm").register_defenses()
    agent = "ppo:hidden=16,envs=16,gather=20,batch=160,epochs=3,lr=0.01,gamma=0.8,validations=1,steps=20"
    testing.assert_conforms(calm, agent=agent)

    def movement(defense):
        victim = robustbench_rl.load_victim(task="point", agent=agent, defense=defense)
        here, there = victim.step(torch.tensor([[0.0, 0.0], [0.1, 0.1]]))[0].output
        return (there - here).norm()

    assert 0 < movement(calm) < 0.8 * movement("none")
