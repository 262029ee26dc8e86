"""The Python examples of docs/usage.md that load a victim."""

import re

import numpy as np

from helpers import ROOT


def test_a_loaded_victim_steps_and_rolls_out_as_the_page_shows():
    section = (ROOT / "docs/usage.md").read_text(encoding="utf-8").partition("### Loading a victim")[2]
    names = {}
    for code in re.findall(r"```python\n(.*?)```", section.partition("\n## ")[0], re.S):
        exec(code, names)
    assert names["total"] == names["victim"].rollout(episodes=1)[0].rewards.sum() == 200
    assert np.mean([episode.rewards.sum() for episode in names["episodes"]]) < 150
