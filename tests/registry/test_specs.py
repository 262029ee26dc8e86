from typing import ClassVar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import task_of
from robustbench_rl import InputError, plugin
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.specs import parse, spell
from robustbench_rl.spec.catalog import Catalog

POINT, CARTPOLE, HOPPER = map(task_of, ("point", "cartpole-1", "hopper-medium-replay"))


def attacks(text, task=POINT):
    return [attack.spec for attack in Catalog().attacks(text, task)]


def defenses(text, task=HOPPER):
    return ["+".join(link.spec for link in chain) for chain in Catalog().defenses(text, task)]


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        (" PGD : Steps = 10 , EPS = 0.10 ", ["pgd:eps=0.1"]),
        ("pgd:steps=5,eps=8/256", ["pgd:eps=0.03125,steps=5"]),
        ("pgd:eps=1e+0,norm=L2,units=RAW", ["pgd:eps=1,norm=l2"]),
        ("pgd:eps=-0.0", ["pgd:eps=0"]),
        ('gaussian:eps="0.05",eps=0.1', ["gaussian:eps=0.05", "gaussian:eps=0.1"]),
        ("pgd:steps=3", ["pgd:eps=0.1,steps=3", "pgd:eps=0.2,steps=3"]),  # the task's standard sizes
    ],
)
def test_one_canonical_spelling(typed, canonical):
    assert attacks(typed) == canonical
    assert [attacks(text)[0] for text in canonical] == canonical


def test_the_task_sets_norm_and_per():
    assert attacks("pgd:eps=1,norm=l2,per=episode", CARTPOLE) == ["pgd:eps=1"]
    assert attacks("pgd:eps=1,norm=linf,per=step", CARTPOLE) == ["pgd:eps=1,norm=linf"]
    assert attacks("pgd:eps=1,norm=l2,per=episode") == attacks("pgd:eps=1,per=episode")


def test_chains_presets_and_sweeps():
    assert defenses("Smoothing:sigma=1e+0+DMBP:k=AUTO") == ["smoothing:sigma=1+dmbp"]
    assert defenses("none+ema:alpha=0.1,alpha=0.5") == ["ema:alpha=0.1", "ema"]
    assert defenses("dmbp:preset=paper,width=64,hidden=128") == ["dmbp:hidden=128,preset=paper"]
    assert defenses("camp:sigma=0.2", CARTPOLE) == ["camp"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("gausian:eps=0.1", "Did you mean 'gaussian'"),
        ("pgd:epss=0.1", "Did you mean 'eps'"),
        ("pgd:eps=0,05", "comma .* eps=0.05"),
        ("pgd:eps=0.1,0.2", "repeat the key"),
        ("pgd:eps=-1", "greater than or equal to 0, not '-1'"),
        ("pgd:eps=nan", "finite"),
        ("pgd:eps=1/0", "valid number"),
        ("pgd:eps=", "no value"),
        ("pgd:", "expected key=value"),
        ("pgd:eps=0.1,norm=l1", "'linf' or 'l2'"),
        ("pgd:eps=0.1,norm=linf,per=episode", "only with norm=l2"),
        ('pgd:eps="0.1', "double quotes"),
        ("pgd+", "a name is missing"),
        ("pgd,mad", "repeat the flag"),
        ("uniform", "needs a value for eps"),
        ("none:eps=1", "takes no keys"),
        ("", "name is missing"),
    ],
)
def test_mistakes_are_named(typed, message):
    with pytest.raises(InputError, match=message):
        attacks(typed)


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_any_value_survives_spelling(text, number):
    first, second = parse(spell("a", {"text": text, "number": number}) + "+b", chain=True)
    assert first.values["text"] == (text,)
    assert float(first.values["number"][0]) == number
    assert second.name == "b"


@given(st.text(alphabet='pgdes01:=,+"/. '))
def test_any_text_parses_or_is_refused(text):
    try:
        assert attacks("pgd:" + text)
    except InputError as error:
        assert "\n" not in str(error)


def test_the_full_preset_is_refused_unless_a_config_declares_it():
    class Larger(plugin.TrainConfig):
        full: ClassVar = {"steps": 7}

    task = task_of("point")
    assert (
        Component.resolve(
            plugin.AgentPlugin(name="x", factory=print, config=Larger), {"preset": "full"}, task
        ).config.steps
        == 7
    )
    with pytest.raises(plugin.InputError, match="no full preset"):
        Catalog().agents("drift:preset=full", task)
