"""The two promises, for each recording under tests/stored/: programs keep working, and stored files stay good.

A failure here is mended in the product, and never in a recording. CONTRIBUTING.md says how a release is recorded.
"""

import importlib
import json
import shutil
from dataclasses import replace
from functools import wraps
from pathlib import Path

import minari
import pytest
import released_program
from record_release import HERE, MAKING, SITE, STORED, THIRD_PARTY, UNFINISHED, invoke, printed

import robustbench_rl
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import names
from robustbench_rl.store.weights import CARD, WEIGHTS, cache, folders

# Reading works these out afresh. Specs, and the commands that hold them, gain the keys that are no longer defaults.
RESTATED = {"format", "ci95", "task", "agent", "defense", "attack", "command"}


@pytest.fixture(params=sorted(STORED.glob("release-*")), ids=lambda folder: folder.name)
def release(request, monkeypatch):
    """The recording's folder. The plugin that was written against the release is installed meanwhile."""
    monkeypatch.syspath_prepend(SITE)
    installed.cache_clear()
    yield request.param
    installed.cache_clear()


@pytest.fixture
def stored(release):
    """The release's results, cache and datasets, where a user who upgrades would have them."""
    for name in ("results", "home", "minari"):
        shutil.copytree(release / name, name)
    return release


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def files(*folders):
    found = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in found}


def leaves(value):
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list) else [value]


def lost(then, now, where=""):
    """Each value of `then` that `now` lacks or has changed. What was not recorded may be filled in."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{where}/{key} is gone"
            elif value is not None and (key not in RESTATED or where.endswith(("configs", "revisions"))):
                yield from lost(value, now[key], f"{where}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for pair in zip(then, now, strict=True):
            yield from lost(*pair, where)
    elif now != (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then):  # bounds are worked out afresh
        yield f"{where} was {then!r}, and is {now!r}"


@pytest.mark.slow
def test_a_program_and_its_plugin_run_as_they_did(release, monkeypatch):
    """They train from nothing, and another machine rounds differently, so the numbers need only be near."""
    plugin = importlib.import_module("released_plugin")
    slide = plugin.slide  # a plain run now searches with auto, which would take this test ten minutes
    monkeypatch.setattr(plugin, "slide", wraps(slide)(lambda config: replace(slide(config), adversary="nudge")))
    then, now = read(release / "program.json"), released_program.main()
    # A plain run now has more cells, and the name of a folder of weights ends in another hash.
    assert now["loaded"] == now["filed"][0] == len(now["results"]) >= then["loaded"]
    rows = [[row[:2] for row in now["results"]].index(row[:2]) for row in then["results"]]
    now |= {name: [now[name][row] for row in rows] for name in ("results", "largest changes")}
    for each in (then, now):
        del each["loaded"], each["filed"][0], each["weights"][0]
    for name, value in then.items():
        near = [pytest.approx(each, rel=0.01) if isinstance(each, float) else each for each in leaves(value)]
        assert leaves(now[name]) == near, name


def test_stored_results_open_whole_and_reading_changes_no_file(stored):
    paths, before = sorted(Path("results").rglob("*.json")), files("results", "home", "minari")
    opened = robustbench_rl.load_results("results")
    kinds = {(each.kind, each.status) for each in opened}
    assert kinds == {("run", "ok"), ("run", "skipped"), ("certificate", "ok")}
    for path, result in zip(paths, opened, strict=True):
        assert list(lost(read(path), result.model_dump(mode="json"), path.name)) == []
        assert all(names(spec) == names(read(path)[role]) for role, spec in result.specs.items())
    assert "damaged" not in invoke("report results").output + invoke("list zoo").output
    assert files("results", "home", "minari") == before


def test_a_stored_results_own_command_reuses_it_wherever_its_weights_are_found(stored):
    """The zoo may have dropped some. The plugin's results are left out, because its code is hashed in another way."""
    before, reused = files("results", "home/weights", "minari"), set()
    held = {read(each / CARD)["sha256"][WEIGHTS] for each in folders([*installed().zoos, cache()])}
    for result in robustbench_rl.load_results("results"):
        line = f"{result.provenance.command.removeprefix('robustbench-rl ')} {HERE}"
        if result.returns and result.task != "slide" and {used.sha256 for used in result.provenance.weights} <= held:
            assert [cell["action"] for cell in printed(f"{line} --dry-run")] == ["reuse"], line
            assert [each["returns"] for each in printed(line)] == [result.returns]
            reused.add(result.task.partition(":")[0])
    assert {"minari", "cartpole-1"} <= reused and files("results", "home/weights", "minari") == before


def test_stored_weights_and_datasets_open_whole_and_are_not_made_again(stored):
    before = files("home/weights", "minari")
    for line in MAKING:
        made = printed(line)
        if line.startswith("train"):
            assert list(lost(read(Path(made["folder"], "card.json")), made)) == []
        else:
            dataset = minari.load_dataset(made["id"])
            assert (made["episodes"], made["steps"]) == (dataset.total_episodes, dataset.total_steps)
            assert made["sha256"] == dataset.storage.metadata["robustbench_rl"]["sha256"]
    assert files("home/weights", "minari") == before


def test_a_plugins_stored_weights_give_its_stored_returns(stored):
    """Its results themselves need not be reused, because they do not record which code they were scored with."""

    def returns(results):
        return {(each["defense"], each["attack"], i): x for each in results for i, x in enumerate(each["returns"])}

    then = returns(map(read, Path("results/slide").glob("*.json")))
    assert returns(printed(f"{THIRD_PARTY} --no-train --out afresh")) == pytest.approx(then, rel=1e-4)


def test_a_training_that_the_release_left_unfinished_carries_on(stored):
    resumed = invoke(f"{UNFINISHED} --json")
    assert "Resuming at update 20 of 40" in resumed.stderr
    assert json.loads(resumed.stdout)["validations"] == pytest.approx(read(stored / "resumed.json"), rel=1e-3)
