"""`new-plugin` and `check`."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from robustbench_rl.cli.common import FAILED, Json, print_json, specs, working
from robustbench_rl.errors import InputError, hint

KINDS = ("defense", "attack", "agent", "task")
TEMPLATES = {**{kind: kind for kind in KINDS}, "trained-attack": "attack", "trained-filter": "defense"}
"""Each example, with the kind of component that it is."""
MAX_NAME = 64


def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Of the component, its package and their new folder.")],
    kind: Annotated[str, typer.Option(metavar="KIND", help=f"The example: {', '.join(TEMPLATES)}.")] = "defense",
) -> None:
    """Write an installable package with a working example and a test."""
    with working():
        folder = _write_package(name.strip().lower(), kind.lower())
    typer.echo(f"Wrote {folder}/. Next:\n\n  pip install -e './{folder}[test]'\n  pytest {folder}")
    typer.echo(f"  robustbench-rl check {folder}")


def _write_package(name: str, example: str) -> Path:
    from robustbench_rl.files import atomic, require_writable
    from robustbench_rl.registry.discovery import KINDS as PLUGIN_KINDS
    from robustbench_rl.registry.discovery import installed
    from robustbench_rl.registry.specs import NAME

    if (kind := TEMPLATES.get(example)) is None:
        raise InputError(f"there is no kind '{example}'. {hint(example, TEMPLATES)}")
    if not NAME.fullmatch(name) or not name[-1].isalnum() or len(name) > MAX_NAME:
        raise InputError(f"a name has up to {MAX_NAME} letters, digits and inner '-' or '_', and starts with a letter")
    if name in installed().all(PLUGIN_KINDS[f"{kind}s"]):
        raise InputError(f"the {kind} name '{name}' is taken")
    if (folder := Path(name)).exists():
        raise InputError(f"{folder} exists already, and was left as it is")
    require_writable(Path())
    # The prefix keeps the package clear of every other, whatever the name.
    module = "robustbench_rl_" + name.replace("-", "_") + ("_" if name == "plugins" else "")
    layout = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{module}/__init__.py": f"{example}/__init__.py",
        f"{module}/method.py": f"{example}/method.py",
        f"tests/test_{module}.py": "test.py",
    }
    with atomic(folder) as draft:
        for target, source in layout.items():
            text = files(__package__).joinpath(f"template/{source}.txt").read_text(encoding="utf-8")
            (draft / target).parent.mkdir(parents=True, exist_ok=True)
            (draft / target).write_text(Template(text).substitute(name=name, module=module, kind=kind), "utf-8")
    return folder


def check(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A component's name, or a whole spec.")],
    kind: Annotated[str | None, typer.Option(metavar="|".join(KINDS), help="If several have that name.")] = None,
    task: Annotated[str | None, specs("task", "Where to check it. Default: built-in toy tasks.")] = None,
    agent: Annotated[str | None, specs("agent", "What to pair a defense or attack with.")] = None,
    as_json: Json = False,
) -> None:
    """Run the conformance suite on a component, and say how to mend each failure."""
    with working():
        from robustbench_rl import testing

        findings = testing.check(name, kind=kind and kind.lower(), task=task, agent=agent)
    failed = sum(finding.problem is not None for finding in findings)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for each in findings:
            typer.echo(f"{'FAIL' if each.problem else 'ok':<6}{each.kind} on {each.task}: {each.check}")
            if each.problem:
                typer.echo(f"        {each.problem}\n        To mend it: {each.remedy}")
        typer.echo(f"{name} passes {len(findings) - failed} of {len(findings)} checks.")
    raise typer.Exit(FAILED if failed else 0)
