"""Weights, checkpoints and datasets that no longer fit their components."""

import dataclasses
import json
from pathlib import Path

import pytest

import robustbench_rl
import toy_plugins
from helpers import cli, cli_json, refusal, score
from own_code import edit, install, restart, write
from robustbench_rl import plugin
from robustbench_rl.registry.discovery import installed
from robustbench_rl.spec.catalog import Catalog

HEADER = "import dataclasses, typing\nimport toy_plugins as toys\nfrom robustbench_rl.plugin import *\n"
TASK = """
def build(config):
    recipe = Recipe(id="own/field-v0", agent="guide", parts=(Rollouts(steps=20),))
    return dataclasses.replace(toys.point(toys.PointConfig()), dataset=recipe, horizon=5)

@hookimpl
def register_tasks():
    return [TaskPlugin(name="field", factory=build)]
"""
AGENT = """
class Keys(toys.DriftConfig):
    steps: int = 4
    validations: int = 2
    validation_episodes: int = 1
    rate: float = 0.01
    shown: typing.Annotated[int, TEST_TIME] = 1

def learner(context):
    return toys.DriftLearner(context)

@hookimpl
def register_agents():
    trainer = Trainer(learner=learner)
    return [
        AgentPlugin(name="pupil", factory=toys.Drift, config=Keys, trainer=trainer),
        AgentPlugin(name="reader", factory=toys.Drift, config=Keys, trainer=trainer, needs=["dataset"]),
    ]
"""
GUIDE = """
@hookimpl
def register_agents():
    return [AgentPlugin(name="guide", factory=toys.Homing, config=toys.HomingConfig, revision=1)]
"""
ATTACK = """
@hookimpl
def register_attacks():
    trainer = Trainer(learner=toys.BiasLearner)
    return [AttackPlugin(name="lean", factory=toys.Bias, config=toys.BiasConfig, threat=toys.within, trainer=trainer)]
"""
RUN = "run --task field --agent pupil --attack none --episodes 2 --jobs 1"


@pytest.fixture(autouse=True)
def plugins(project):
    for name, text in {"fields": TASK, "pupils": AGENT, "guides": GUIDE, "leans": ATTACK}.items():
        write({f"{name}.py": HEADER + text})
        install(name)


def change(name, old, new):
    edit(name, old, new)
    restart()


def trained(agent="pupil", **options):
    return robustbench_rl.train(task="field", agent=agent, quiet=True, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def rewrite_card(weights, change):
    path = weights.folder / "card.json"
    change(card := json.loads(path.read_text()))
    path.write_text(json.dumps(card))


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("pupils.py", "0.01", "0.25", "the agent's rate was 0.01, and is now 0.25"),
        ("fields.py", "horizon=5", "horizon=15", "the task's code has changed"),
    ],
)
def test_stale_weights_are_kept_whole_and_trained_again(name, old, new, reason):
    first = trained()
    before = contents(first.folder)
    change(name, old, new)
    assert reason in refusal(f"{RUN} --no-train")
    assert cli_json(f"{RUN} --dry-run")[0]["action"] == "train" and contents(first.folder) == before
    assert reason in cli(RUN).stderr
    assert contents(first.folder) == before
    again = trained()
    assert again.folder != first.folder and again.card.validations != first.card.validations
    assert "Warning" not in cli(f"{RUN} --no-train").stderr
    change(name, new, old)
    assert trained() == first


def test_a_stale_zoo_is_passed_over_and_not_touched():
    folder = trained(out="zoo").folder
    before = contents(folder)
    change("pupils.py", "0.01", "0.25")
    installed().zoos.append(Path("zoo"))
    assert "kept but not used" in cli(RUN).stderr
    assert contents(folder) == before and trained().card.configs["agent"]["rate"] == 0.25


def test_weights_are_trained_again_once_their_plugin_or_a_file_that_it_read_is_edited():
    write({"start.txt": "1"})
    change("pupils.py", "    return toys.DriftL", "    open('start.txt').close()\n    return toys.DriftL")
    first = trained()
    change("pupils.py", "def learner", "\ndef learner")
    assert "the agent's code has changed" in refusal(f"{RUN} --no-train")
    second = trained()
    write({"start.txt": "2"})
    assert "has changed" in refusal(f"{RUN} --no-train")
    assert len({first.folder, second.folder, trained().folder}) == 3 and trained() == trained()


def test_a_card_that_names_no_code_is_trusted():
    rewrite_card(trained(), lambda card: card.pop("code"))
    change("fields.py", "horizon=5", "horizon=15")
    assert cli_json(f"{RUN} --no-train")[0]["flags"] == []


@pytest.mark.parametrize(("old", "new"), [("0.01", "0.25"), ("def learner", "\ndef learner")])
def test_a_checkpoint_of_another_recipe_is_kept_and_not_resumed(monkeypatch, old, new):
    update = toy_plugins.DriftLearner.update
    with monkeypatch.context() as patch:
        patch.setattr(toy_plugins.DriftLearner, "update", lambda self, step: update(self, step) if step < 3 else 1 / 0)
        assert cli(RUN).exit_code == 1
        assert "Resuming at update 2" in cli(RUN).stderr
    change("pupils.py", old, new)
    said = cli(RUN).stderr
    assert "is not resumed" in said and "Resuming" not in said
    assert len([*Path("home/unfinished").glob("*.stale-*")]) == 1
    resumed = trained().sha256
    monkeypatch.setenv("ROBUSTBENCH_RL_HOME", "elsewhere")
    assert trained().sha256 == resumed


@pytest.mark.parametrize("name", ["fields.py", "pupils.py", "leans.py"])
def test_an_attack_is_trained_again_after_any_edit(name):
    first = trained(attack="lean").card.key
    assert trained(attack="lean").card.key == first
    change(name, "@hookimpl", "\n@hookimpl")
    assert trained(attack="lean").card.key != first


@pytest.mark.parametrize(
    ("attack", "role", "key"),
    [("bump", "defense 1", "alpha"), ("bump", "agent", "shown"), ("best", "member 2", "steps")],
)
def test_an_attack_is_trained_again_under_other_defaults(attack, role, key):
    first = trained(defense="ema", attack=attack)
    rewrite_card(first, lambda card: card["configs"][role].update({key: 0}))
    assert f"the {role}'s {key} was 0" in refusal(
        f"{RUN.replace('none', attack)} --defense ema --no-baseline --no-train"
    )


def test_raising_gaussian_augs_revision_changes_the_key_of_distilled_camp_alone(monkeypatch):
    def keys():
        catalog = Catalog()
        (task,) = catalog.tasks("cartpole-1")
        return [catalog.victim(task, "dqn", spec).trainings[0].key for spec in ("camp:distill=true", "camp")]

    before, registry = keys(), installed()
    old = registry.find(plugin.DefensePlugin, "gaussian-aug")
    packages = {dataclasses.replace(p, revision=2) if p is old else p: name for p, name in registry.packages.items()}
    monkeypatch.setattr(registry, "packages", packages)
    assert [then == now for then, now in zip(before, keys(), strict=True)] == [False, True]


def test_an_undeclared_teacher_is_warned_of(capsys):
    change("pupils.py", "    return toys.DriftL", "    context.load_agent(agent='guide')\n    return toys.DriftL")
    trained()
    assert 'teachers=lambda context: [{"agent": "guide"}]' in capsys.readouterr().err
    change("pupils.py", "learner=learner", "learner=learner, teachers=lambda context: [{'agent': 'guide'}]")
    weights = trained("pupil:seed=1")
    assert "Warning" not in capsys.readouterr().err
    rewrite_card(weights, lambda card: card["configs"]["teaching agent guide"].update(gain=0))
    assert "guide's gain was 0" in refusal(f"{RUN.replace('pupil', 'pupil:seed=1')} --no-train")


@pytest.mark.parametrize(
    ("name", "old", "new"), [("guides.py", "revision=1", "revision=22"), ("fields.py", "horizon=5", "horizon=15")]
)
def test_a_dataset_and_what_learned_from_it_follow_their_makers(name, old, new, capsys):
    first, other = trained("reader"), trained()
    data = contents("minari/own/field-v0/data")
    change(name, old, new)
    assert "collect own/field-v0" in cli_json(f"{RUN.replace('pupil', 'reader')} --dry-run")[0]["reason"]
    assert trained("reader").card.key != first.card.key
    said = capsys.readouterr().err
    assert "collected again" in said and "weights for reader on field are kept but not used" in said
    (kept,) = Path("minari/own").glob(".stale-*-field-v0")
    assert contents(kept / "data") == data
    assert (trained().card == other.card) == (name == "guides.py")


def test_a_dry_run_lists_collection_until_the_dataset_is_there():
    line = "run --task field --agent guide --attack gaussian:eps=0.1,units=std --dry-run"
    assert cli_json(line)[0]["reason"].startswith("collect own/field-v0: 20 steps, under a minute")
    said = cli("run --task hopper-medium --agent sac --defense dmbp:seed=9 --attack none --dry-run").stdout
    assert said.index("collect robustbench-rl/hopper/medium-v0: 200,000 steps") < said.index("updates")
    assert not Path("minari").exists()
    score(task="field", agent="reader", episodes=1)
    assert cli_json(line)[0]["reason"] is None
