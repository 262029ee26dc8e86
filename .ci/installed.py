"""Use the package as its users do: installed from a wheel and from a git URL, outside the checkout.

Usage: python .ci/installed.py NEW_FOLDER. The dependencies are borrowed from the environment that runs this.
"""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MAIN_JOB = "robustbench-rl run --defense dmbp --agent cql --no-train --episodes 2 --attack gaussian --jobs 1"


def main(folder: Path) -> None:
    environment = folder / "venv"
    venv.create(environment, with_pip=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    variables = os.environ | {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "ROBUSTBENCH_RL_HOME": str(folder / "home"),
        "MINARI_DATASETS_PATH": str(folder / "minari"),
        "CHECKOUT": str(CHECKOUT),
        "CHECKOUT_URL": CHECKOUT.as_uri(),
    }

    def shell(script: str) -> None:
        print(f"$ {script}", flush=True)
        subprocess.run(["bash", "-euc", script], cwd=folder, env=variables, check=True)

    install = "pip install --quiet --no-deps --force-reinstall"
    shell(f'{install} "git+$CHECKOUT_URL" && {MAIN_JOB} --out from-git')
    shell(f'pip wheel --quiet --no-deps --wheel-dir dist "$CHECKOUT" && {install} dist/*.whl && {MAIN_JOB}')
    shell("python -c 'import robustbench_rl, sys; assert robustbench_rl.__file__.startswith(sys.prefix)'")

    shell("robustbench-rl report --published --task hopper-medium-replay --view paper --output published.md")

    # A Python block that starts with a file's name is written to that file. Shell blocks are run.
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.S):
        if language == "sh":
            shell(code)
        elif language == "python":
            (folder / code.splitlines()[0].removeprefix("# ")).write_text(code)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
