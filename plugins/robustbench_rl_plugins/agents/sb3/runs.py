"""A training run's files: where they lie, and what the zoo's config.yml says of its wrappers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import yaml

from robustbench_rl.plugin import InputError

MAX_CONFIG_BYTES = 1_000_000
MAX_OPTIONS = 20_000
STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")


def locate(given: dict[str, Any]) -> dict[str, Any]:
    """A spec's keys, with the zip's own path and the files of its run."""
    path = _zip(Path(given["path"]))
    found = given | {"path": path}
    if str(given.get("normalize") or "").lower() in ("none", "false"):
        found["normalize"] = "none"
    if found.get("search") is False:
        return found
    config = given.get("config") or _config_beside(path)
    run = Run.read(Path(config)) if config else Run()
    # A spec that names its statistics is whole unless its run has wrappers or options. So it keeps its name.
    if not found.setdefault("search", not found.get("normalize") or bool(run.wrappers or run.options)):
        return found
    if not found.get("normalize") and (run.normalizes == "observations" or not config):
        found["normalize"] = next((file for file in _statistics_beside(path) if file.is_file()), None)
    elif not found.get("normalize") and run.normalizes == "rewards":
        found["normalize"] = "none"
    return found | {"config": config}


def _zip(path: Path) -> Path:
    if not path.is_file() and (completed := Path(f"{path}.zip")).is_file():
        return completed
    if not path.is_dir():
        return path
    zips = _zips(path)
    final = [each for each in zips if each.with_suffix("").is_dir()]  # the zoo's, beside its folder of settings
    if len(final) == 1 or len(zips) == 1:
        return (final or zips)[0]
    if zips:
        names = ", ".join(each.name for each in zips[:5]) + (", …" if len(zips) > 5 else "")
        raise InputError(f"the folder {path} holds several checkpoints ({names}). Give the path of one")
    deeper = min((each for depth in ("*/*.zip", "*/*/*.zip") for each in path.glob(depth)), default=None)
    example = f", such as {deeper.parent}" if deeper else ""
    raise InputError(f"the folder {path} holds no .zip. Give the path of a checkpoint, or of one run's folder{example}")


def _zips(folder: Path) -> list[Path]:
    return sorted(each for each in folder.glob("*.[zZ][iI][pP]") if each.name != "train_eval_metrics.zip")


def _settings(path: Path) -> Path:
    """The zoo's folder of a run's settings, which is named after its final zip."""
    if re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem):
        folders = {file.parent for name in ("config.yml", *STATISTICS) for file in path.parent.glob(f"*/{name}")}
        if len(folders) == 1:
            return folders.pop()
    return path.parent / path.stem


def _config_beside(path: Path) -> Path | None:
    """In the zoo's layout, or in the flat one that it uploads to a model hub."""
    flat = [path.parent] if (path.parent / "args.yml").is_file() else []
    return next((file for folder in (_settings(path), *flat) if (file := folder / "config.yml").is_file()), None)


def _statistics_beside(path: Path) -> Iterator[Path]:
    """Places that tie statistics to this zip, and to no other."""
    if checkpoint := re.fullmatch(r"(.*)_(\d+_steps)", path.stem):  # as CheckpointCallback names them
        yield path.parent / f"{checkpoint[1]}_vecnormalize_{checkpoint[2]}.pkl"
    for name in STATISTICS:
        yield from (_settings(path) / name, path.parent / f"{path.stem}.{name}", path.parent / f"{path.stem}_{name}")
    if _zips(path.parent) == [path]:
        yield from (path.parent / name for name in STATISTICS)


class _TagsAsData(yaml.SafeLoader):
    """Reads Python tags without running them: an ordered dict as a dict, and a class or an object as its name."""

    def python(self, tag: str, node: Any) -> Any:
        if tag == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        return self.construct_sequence(node, deep=True) if tag == "tuple" else tag.partition(":")[2]


_TagsAsData.add_multi_constructor("tag:yaml.org,2002:python/", _TagsAsData.python)


@dataclass(frozen=True)
class Run:
    """What a config.yml says, with the args.yml beside it."""

    wrappers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each one's options, by its class's name. `frame_stack` counts as VecFrameStack."""
    normalizes: Literal["observations", "rewards"] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Those with which its environment was made."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            settings = _yaml(path)
            options = plain(dict(settings.get("env_kwargs") or {}))
            wrappers = dict(_wrappers(settings.get("env_wrapper"))) | dict(_wrappers(settings.get("vec_env_wrapper")))
            if int(settings.get("frame_stack") or 1) > 1:
                wrappers["VecFrameStack"] = {"n_stack": settings["frame_stack"]}
            if (path := path.with_name("args.yml")).is_file():  # which has those from the command line
                options |= plain(dict(_yaml(path).get("env_kwargs") or {}))
        except (OSError, yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())[:200]
            raise InputError(
                f"cannot read {path} as the zoo's settings ({cause}). Mend it, or do without it: search=false"
            ) from None
        options.pop("render_mode", None)
        return cls(wrappers, _normalizes(settings.get("normalize")), options)


def _yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
    return yaml.load(path.read_bytes(), _TagsAsData) or {}


def plain(value: Any) -> Any:
    """As JSON holds it. It is written piece by piece, because YAML's aliases can make it huge."""
    text = ""
    for piece in json.JSONEncoder(default=str).iterencode(value):
        if len(text := text + piece) > MAX_OPTIONS:
            raise ValueError(f"its env_kwargs take over {MAX_OPTIONS:,} characters")
    return json.loads(text)


def _wrappers(listed: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for each in listed if isinstance(listed, list) else filter(None, [listed]):
        for name, options in each.items() if isinstance(each, dict) else [(each, None)]:
            yield name.rpartition(".")[2], dict(options or {})


def _normalizes(setting: object) -> Literal["observations", "rewards"] | None:
    if isinstance(setting, str):  # Python source, which the zoo evaluates
        return "rewards" if re.search(r"""norm_obs['"]?\s*[:=]\s*(False|0)""", setting) else "observations"
    if isinstance(setting, dict):
        return "observations" if setting.get("norm_obs", True) else "rewards"
    return "observations" if setting else None
