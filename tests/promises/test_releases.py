"""The two promises, for each recording under tests/stored/: programs keep working, and stored files stay good.

A failure here is mended in the product, and never in a recording. CONTRIBUTING.md says how a release is recorded.
"""

import json
import shutil
from pathlib import Path

import minari
import pytest
import released_program
from record_release import BUNDLED, MAKING, SITE, STORED, THIRD_PARTY, UNFINISHED, invoke, printed

import robustbench_rl
from robustbench_rl.registry.discovery import installed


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
    """Each value of `then` that `now` lacks or has changed. A mapping may gain keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from lost(value, now[key], f"{where}/{key}") if key in now else [f"{where}/{key} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for pair in zip(then, now, strict=True):
            yield from lost(*pair, where)
    elif now != (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then):  # bounds are worked out afresh
        yield f"{where} was {then!r}, and is {now!r}"


def test_a_program_and_its_plugin_run_as_they_did(release):
    """They train from nothing, and another machine rounds differently, so the numbers need only be near."""
    then, now = read(release / "program.json"), released_program.main()
    for name, value in then.items():
        near = [pytest.approx(each, rel=0.01) if isinstance(each, float) else each for each in leaves(value)]
        assert leaves(now[name]) == near, name


def test_stored_results_open_whole(stored):
    paths = sorted(Path("results").rglob("*.json"))
    opened = robustbench_rl.load_results("results")
    kinds = {(each.kind, each.status) for each in opened}
    assert kinds == {("run", "ok"), ("run", "skipped"), ("certificate", "ok")}
    for path, result in zip(paths, opened, strict=True):
        assert list(lost(read(path), result.model_dump(mode="json"), path.name)) == []


@pytest.mark.parametrize("line", BUNDLED, ids=lambda line: "-".join(line.split()[:3:2]))
def test_stored_results_of_bundled_components_are_reused(stored, line):
    before = files("home/weights", "minari"), files("results")
    scored = [each for each in printed(line) if each["status"] == "ok"]
    assert {cell["action"] for cell in printed(f"{line} --dry-run")} - {"skip"} == {"reuse"}
    originals = {each["provenance"]["command"]: each for each in map(read, (stored / "results").rglob("*.json"))}
    for each in scored:
        assert list(lost(originals[each["provenance"]["command"]], each)) == []
    assert (files("home/weights", "minari"), files("results").keys()) == (before[0], before[1].keys())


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
