"""docs/paper.md, run as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from PIL import Image

from helpers import ROOT
from robustbench_rl import load_results


@pytest.mark.slow
def test_four_commands_make_a_table_a_figure_and_a_video(monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/paper.md").read_text(encoding="utf-8"), re.S)
    assert [language for language, _ in blocks] == ["python", "sh", "sh", "sh", "sh"]
    for language, code in blocks:
        done = subprocess.run(
            [sys.executable if language == "python" else "sh", "-c", code], capture_output=True, text=True
        )
        assert done.returncode == 0 and not re.search("^Warning", done.stderr, re.M), done.stderr
    assert "Reusing 1 stored of 1" in done.stderr

    table = Path("table.tex").read_text(encoding="utf-8")
    undefended = [each for each in load_results("results") if each.defense == "none"]
    clean, attacked = (fmean(r.mean for r in undefended if r.attack.startswith(name)) for name in ("none", "auto"))
    (row,) = [line for line in table.splitlines() if "PPO" in line and "none" in line]
    assert attacked < clean and f"{clean:.1f}" in row and f"{attacked:.1f}" in row and "Moving average" in table
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    (video,) = Path("results").rglob("*auto*.webp")
    with Image.open(video) as opened:
        assert opened.n_frames > 20 and str(video) in done.stderr
    if shutil.which("pdflatex"):
        body = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}"
        Path("paper.tex").write_text(body + r"\includegraphics[width=\linewidth]{figure}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], check=True)
