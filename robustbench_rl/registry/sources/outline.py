"""What one Python file says about other code."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import PurePath
from typing import Any

_REFERENCE = re.compile(r"[^\W\d][\w.]*[.:][\w./-]+")  # module:attr, module:Id-v0 or module.attr
_IMPORTERS = {"import_module", "__import__", "run_module"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass
class Outline:
    imports: set[str] = field(default_factory=set)
    """Dotted names, of modules or of things in them, wherever in the file they are imported."""
    references: set[str] = field(default_factory=set)
    """Strings that may name code."""
    packages: set[str] = field(default_factory=set)
    """Those from which a computed import may take any module. An empty name stands for the file's own folder."""
    folders: set[str] = field(default_factory=set)
    """Relative paths that the file seems to put on `sys.path`."""
    bound: Counter[str] = field(default_factory=Counter)
    """How often each name is given a value, in any scope."""
    literals: dict[str, Any] = field(default_factory=dict)
    """The top-level names that are set once, to a literal that cannot be changed in place."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The names that top-level imports bind, with the dotted name of what each stands for."""
    used_on_import: set[str] = field(default_factory=set)
    """The names that are read outside any function's body."""


@lru_cache(maxsize=4096)
def outline(source: bytes, name: str, package: str) -> Outline:
    """Of the module `name` in `package`. A file that does not parse says nothing, and importing it names the fault."""
    found = Outline()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return found
    own = {"__name__": name, "__package__": package}
    for node, on_import in _nodes(tree):
        match node:
            case ast.Name(ctx=ast.Load()):
                if on_import:
                    found.used_on_import.add(node.id)
            case ast.Name(id=bound) | ast.FunctionDef(name=bound) | ast.ClassDef(name=bound):
                found.bound[bound] += 1
            case ast.Constant(value=str()) | ast.JoinedStr() | ast.BinOp(left=ast.Constant() | ast.Name()):
                text, whole = _text(node, own)
                if whole and len(text) < 300 and (_REFERENCE.fullmatch(text) or text.endswith(".py")):
                    found.references.add(text)
                elif not whole and re.fullmatch(r"\w[\w.]*[.:]\w*", text):
                    found.references.add(f"{text}*")
            case ast.Import() | ast.ImportFrom():
                for alias, meaning, imported in _imported(node, package):
                    found.imports.add(imported)
                    found.bound[alias] += 1
                    if on_import:
                        found.aliases[alias] = meaning
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in _IMPORTERS:
                text, whole = _text(node.args[0], own) if node.args else ("", False)
                with suppress(ImportError):
                    text = resolve_name(text, package)
                if whole:
                    found.imports.add(text)
                else:
                    found.packages.add(text.rpartition(".")[0] or package)
            case ast.Call(func=ast.Attribute(value=ast.Attribute(value=ast.Name(id="sys"), attr="path"))):
                words = (each for each in ast.walk(node) if isinstance(each, ast.Constant))
                ordered = sorted(words, key=lambda each: (each.lineno, each.col_offset))
                found.folders.add(str(PurePath(*(each.value for each in ordered if isinstance(each.value, str)))))
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=key)]) | ast.AnnAssign(target=ast.Name(id=key)):
                with suppress(ValueError, TypeError):
                    if found.bound[key] == 1 and statement.value:
                        hash(value := ast.literal_eval(statement.value))
                        found.literals[key] = value
    return found


def _nodes(tree: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each node, and whether importing the module runs it."""
    waiting = [(tree, True)]
    while waiting:
        node, on_import = waiting.pop()
        yield node, on_import
        body: Any = node.body if isinstance(node, _FUNCTIONS) else []
        later = set(body) if isinstance(body, list) else {body}
        waiting += [(child, on_import and child not in later) for child in ast.iter_child_nodes(node)]


def _imported(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, str, str]]:
    """For each name that is bound: the name, what it stands for, and what is imported for it."""
    for each in node.names:
        if isinstance(node, ast.Import):
            yield each.asname or each.name.partition(".")[0], each.name, each.name
            continue
        with suppress(ImportError):
            full = f"{resolve_name('.' * node.level + (node.module or ''), package)}.{each.name}"
            yield full if each.name == "*" else each.asname or each.name, full, full


def _text(node: ast.AST, own: dict[str, str]) -> tuple[str, bool]:
    """As much of the start of a string as the file shows, and whether that is all of it."""
    match node:
        case ast.Constant(value=str(text)):
            known = re.split("[{%]", text, maxsplit=1)[0]  # the rest may be filled in
            return known, known == text
        case ast.Name(id=name) if name in own:
            return own[name], True
        case ast.FormattedValue(value=inner):
            return _text(inner, own)
        case ast.JoinedStr(values=parts):
            pass
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            parts = [left, right]
        case _:
            return "", False
    start = ""
    for part in parts:
        text, whole = _text(part, own)
        start += text
        if not whole:
            return start, False
    return start, True
