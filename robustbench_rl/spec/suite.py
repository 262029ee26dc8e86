"""Suite files: grids written down in TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from robustbench_rl.errors import InputError, hint
from robustbench_rl.spec.grid import Grid

MAX_BYTES = 1_000_000
# The parser's time and memory grow with the square of a dotted key's length.
_KEY = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(r"(?m)(?:^|[\[{,])[ \t]*+(?:" + _KEY + r"[ \t]*+\.[ \t]*+){20}")
_TOO_DEEP = "it is nested too deeply. A suite holds only [[run]] tables of plain values and lists"
_SPEC_KEYS = ("task", "agent", "defense", "attack")


def read_suite(path: Path, overrides: Grid) -> list[Grid]:
    """One grid for each `[[run]]` table. Keys above the tables hold for all, and `overrides` beat both."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        if _DEEP_KEY.search(text := path.read_text(encoding="utf-8-sig")):
            raise InputError(_TOO_DEEP)
        shared = _keys(tomllib.loads(text), "run")
        runs = shared.pop("run", [{}])
        runs = [runs] if isinstance(runs, dict) else runs
        if not (isinstance(runs, list) and runs and all(isinstance(run, dict) for run in runs)):
            raise InputError("'run' must be one or more [[run]] tables")
        given = {name: getattr(overrides, name) for name in overrides.model_fields_set}
        return [Grid.of(**shared | _keys(run) | given) for run in runs]
    except OSError as error:
        raise InputError(f"cannot read the suite {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the suite {path} is not UTF-8 text, as TOML must be") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"the suite {path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"the suite {path}: {_TOO_DEEP}") from None
    except InputError as error:
        raise InputError(f"the suite {path}: {error}") from None


def _keys(table: dict[str, Any], *extra: str) -> dict[str, Any]:
    """The table under the keys' own names. Letter case and a plural do not matter."""
    valid = [*Grid.model_fields, *extra]
    found: dict[str, Any] = {}
    for written, value in table.items():
        key = written.lower()
        key = key[:-1] if key[:-1] in (*_SPEC_KEYS, "run") and key.endswith("s") else key
        if key not in valid:
            raise InputError(f"unknown key '{written}'. {hint(key, valid)}")
        if key in found:
            raise InputError(f"'{key}' is given twice")
        specs = value if isinstance(value, list) else [value]
        if key in _SPEC_KEYS and not (specs and all(isinstance(spec, str) for spec in specs)):
            raise InputError(f"'{written}' must be a spec in quotes, or a list of one or more")
        if key in ("episodes", "seed") and isinstance(value, bool):
            raise InputError(f"'{written}' must be a whole number")
        found[key] = value
    return found
