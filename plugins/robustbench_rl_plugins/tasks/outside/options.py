"""An environment's keyword arguments, as text. They are plain values, so reading them runs nothing."""

import ast
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_LENGTH = 20_000
WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf}
HOW = """Write plain values as in a Python call, such as options="g=2, config={'lanes_count': 3}", or a .json file"""


def canonical(given: str) -> str:
    """One spelling for the same options. A file is replaced by what it holds, so that results record the values."""
    options = _from_file(Path(given).expanduser()) if given.lower().endswith(".json") and "=" not in given else None
    text = ", ".join(f"{key}={value!r}" for key, value in sorted(read(given if options is None else options).items()))
    if len(text) > MAX_LENGTH:
        raise ValueError(f"they take over {MAX_LENGTH:,} characters. Set them in a function, with python:factory=")
    return text


def read(text: str) -> dict[str, Any]:
    """From `a=1, b='x'`, or from a dict in Python or JSON."""
    try:
        tree = ast.parse(text.strip() if text.lstrip().startswith("{") else f"make({text})", mode="eval").body
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and not tree.args:
            keys: list[ast.expr | None] = [ast.Constant(each.arg) for each in tree.keywords]
            tree = ast.Dict(keys, [each.value for each in tree.keywords])
        options = ast.literal_eval(_Words().visit(tree))
        json.dumps(options)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"cannot read {text[:200]!r}. {HOW}") from None
    if not (isinstance(options, dict) and all(isinstance(key, str) and key.isidentifier() for key in options)):
        raise ValueError(f"each needs a name. {HOW}")
    if isinstance(tree, ast.Dict) and len(tree.keys) > len(options):
        raise ValueError("one is given twice. To sweep it, repeat the whole key: options=g=2,options=g=5")
    return options


def texts(value: Any) -> Iterator[str]:
    """Every text among these values, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)


def _from_file(path: Path) -> str:
    try:
        options = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', error)}. {HOW}") from None
    if not isinstance(options, dict):
        raise ValueError(f'the file {path} must hold one JSON object, such as {{"g": 2}}')
    return repr(options)


class _Words(ast.NodeTransformer):
    """A bare word is a text, unless it is a constant in any letter case."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(WORDS.get(node.id.lower(), node.id))
