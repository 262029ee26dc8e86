"""The app in a headless Chromium."""

import csv
import io
import subprocess
import sys
from contextlib import closing, suppress
from difflib import ndiff
from pathlib import Path

import psutil
import pytest
from own_results import HOPPER, every_kind
from selenium.webdriver.common.keys import Keys

from browser import ROOT, Browser, serving
from made_up import ENSEMBLE, HOSTILE, certificate, entry, stored
from robustbench_rl import load_results
from robustbench_rl.board.sources import published


@pytest.fixture(scope="module")
def browser():
    with closing(Browser(1024, 768)) as opened:
        yield opened


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The published results, served with the checkout's settings, but apart from any `results` that it holds."""
    folder = tmp_path_factory.mktemp("site")
    (folder / ".streamlit").symlink_to(ROOT / ".streamlit")
    with serving("streamlit", "run", ROOT / "app" / "main.py", cwd=folder) as served:
        yield served


def figure(task, agent, defense, attack, kind="run"):
    wanted = (kind, agent, defense, attack, "strict")
    runs = [r for r in load_results(published() / task) if (r.kind, r.agent, r.defense, r.attack, r.protocol) == wanted]
    found = max(runs, key=lambda each: each.episodes)
    return f"{found.mean if found.score is None else found.score:.1f}"


def state(browser):
    """The address, every control's value, and all that the page says."""
    values = "return [...document.querySelectorAll('input')].map(each => `${each.value} ${each.checked}`)"
    text = browser.driver.execute_script("return document.querySelector('[data-testid=stMain]').innerText")
    return [browser.driver.current_url, *browser.driver.execute_script(values), *text.splitlines()]


def comes_back(browser, expected):
    with suppress(AssertionError):
        browser.until(lambda: state(browser) == expected)
    assert not (changed := [line for line in ndiff(expected, state(browser)) if line[0] in "+-"]), "\n".join(changed)


def fits(browser):
    """Whether neither the page nor a ranking has to be scrolled sideways."""
    boxes = "[...document.querySelectorAll('[data-testid=stMain], [data-testid=stHtml]:has(.rb-board), .rb-card')]"
    return browser.driver.execute_script(f"return {boxes}.every(box => box.scrollWidth <= box.clientWidth + 1)")


@pytest.mark.slow
def test_every_view_shows_published_numbers(browser, site, tmp_path):
    address, server = site
    browser.visit(address)
    browser.sees("How much return does an agent keep")
    browser.click("link text", "highway")
    browser.sees("Blind baseline: constant:action=4")
    browser.settled()
    assert fits(browser)

    browser.jump(f"{address}/?task=cartpole-5&track=standard&columns=yes&defenses=camp:sigma=0.6")
    browser.sees(shown := figure("cartpole-5", "dqn", "camp:sigma=0.6", "pgd:eps=0.6"))
    rows = [row for row in csv.DictReader(io.StringIO(browser.download("CSV", tmp_path))) if row["agent"] == "dqn"]
    assert {(row["task"], row["defense"]) for row in rows} == {("cartpole-5", "camp:sigma=0.6")}
    assert [f"{float(row['value']):.1f}" for row in rows if row["attack"] == "pgd:eps=0.6"] == [shown]

    browser.open("Certificates")
    browser.sees("Certificates on cartpole-5")
    browser.pick("Smoothing σ", "0.6")
    browser.sees(figure("cartpole-5", "dqn", "camp:sigma=0.6", "none", "certificate"))
    browser.settled()

    browser.open("Against the paper")
    browser.sees("This view has nothing for task 'cartpole-5'")
    browser.pick("Compared under", "mad:eps=0.1")
    browser.sees("88.9")
    browser.settled()
    assert "nothing for task" not in browser.text()

    browser.open("Robustness curves")
    browser.pick("Attack", "mask (Hidden dimensions)")
    browser.until(lambda: "attack" in browser.choices())
    browser.settled()
    browser.jump(f"{browser.driver.current_url}&entries=iql+%2B+none")
    browser.sees(figure(HOPPER, "iql", "none", "mask:dims=1"))
    browser.settled()

    browser.open("Entry")
    browser.sees("What the policy saw")
    browser.jump(f"{address}/entry?task={HOPPER}&entry=iql+%2B+none")
    browser.pick("Under", "mad:eps=0.1")
    browser.sees(f"--task {HOPPER} --agent iql --defense none --attack mad:eps=0.1")
    browser.sees(f"robustbench-rl train --task {HOPPER} --agent iql")
    browser.sees(figure(HOPPER, "iql", "none", "mad:eps=0.1"))
    browser.settled()
    require_private(browser, server)


def require_private(browser, server):
    process = psutil.Process(server.pid)
    assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert not any("libtorch" in each.path for each in process.memory_maps())
    fetched = browser.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(name.startswith("http://127.0.0.1") for name in fetched)


def set_target(browser):
    box = browser.all("input[aria-label='Target return']")[0]
    box.send_keys(Keys.CONTROL, "a")
    box.send_keys("123", Keys.ENTER)


CHANGES = {
    "overview?track=noise": {"track": "Certified"},
    "leaderboard?task=highway&track=certified": {
        "task": ("Task", HOPPER),
        "track": "Standard",
        "columns": "All columns",
    }
    | {"agents": ("Agents", "iql")},
    "curves": {"attack": ("Attack", "mad (ℓ∞ budget per step)"), "entries": ("Entries", "bcq + none")},
    "certificates?entries=dqn+%2B+camp": {"target": set_target, "seeds": "Every training seed"}
    | {"sigma": ("Smoothing σ", "0.6")},
    "entry?under=mask:dims=1": {"dimension": ("Dimension", "9")},
    "paper": {"protocol": ("Protocol", "paper"), "under": ("Compared under", "minq:eps=0.1")},
}


@pytest.mark.slow
@pytest.mark.parametrize("start", CHANGES, ids=lambda start: start.partition("?")[0])
def test_a_link_a_reload_and_back_keep_every_choice(browser, site, start):
    browser.jump(f"{site[0]}/{start}")
    first = browser.choices()
    for key, change in CHANGES[start].items():
        before, earlier = browser.choices(), state(browser)
        if callable(change):
            change(browser)
        elif isinstance(change, str):
            browser.toggle(change)
        else:
            browser.pick(*change)
            browser.all("body")[0].send_keys(Keys.ESCAPE)
        browser.until(lambda: browser.choices().get(key) != before.get(key) and state(browser)[1:] != earlier[1:])  # noqa: B023
        browser.settled()
    assert {*first, *CHANGES[start]} <= browser.choices().keys()
    latest = state(browser)
    assert "could not be followed" not in browser.text()

    browser.driver.back()
    comes_back(browser, earlier)
    browser.driver.forward()
    comes_back(browser, latest)
    browser.driver.refresh()  # a new session, which has nothing but the link
    browser.settled()
    comes_back(browser, latest)
    if start.startswith("leaderboard"):
        browser.open("Overview")
        browser.driver.back()
        comes_back(browser, latest)


@pytest.mark.slow
def test_own_results_of_every_kind_show_on_every_view_of_a_phone(browser, tmp_path, request):
    browser.look(390, 700, dark=True)
    request.addfinalizer(lambda: browser.look(1024, 768, dark=False))
    stored(every_kind())
    kinds = {"no-floor": "median", "one-episode": "too few episodes", "pong": "images have no trace"}
    kinds |= {"failed": "it broke", HOPPER: "mujoco 99.0"}
    with serving("robustbench_rl", "app", "results", cwd=tmp_path) as (address, _):
        browser.visit(address)
        assert "Your results, marked (yours)" in browser.text() and fits(browser)
        for task, words in kinds.items():
            seen = ""
            for view in ("leaderboard", "curves", "certificates", "paper", "entry"):
                browser.jump(f"{address}/{view}?task={task}")
                browser.until(lambda: fits(browser))
                seen += browser.text()
            assert words in seen and "(yours)" in seen


@pytest.mark.slow
def test_own_folders_with_hostile_names_bad_files_and_nothing(browser, tmp_path):
    options = {"task": HOSTILE, "labels": {"defense": HOSTILE}, "provenance": {"attacker": ENSEMBLE}}
    folder = stored([*entry(HOSTILE, *[[41, 44]] * 3, **options), certificate(HOSTILE, [1, 2, 3], task=HOSTILE)])
    (folder / "<b>cut.json").write_text("{")
    Path("empty").mkdir()
    with serving("robustbench_rl", "app", "results", "empty", cwd=tmp_path) as (address, server):
        browser.driver.get(address)
        for words in ("<b>cut.json is damaged", "There is no result in", "(yours)"):
            browser.sees(words)
        views = {
            "Leaderboard": "42.5",
            "Robustness curves": "bands",
            "Certificates": "lower bound",
            "Entry": "Cite it",
        }
        for view, words in views.items():
            browser.settled()
            assert HOSTILE[:60] in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
            browser.open(view)
            browser.sees(words)
        for words in ("The winner is offset:eps=0.1", "-7.2", "12.5", "it has no critic"):
            browser.sees(words)
        assert "rm -rf" not in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
        require_private(browser, server)


def test_the_checkout_sends_no_usage_statistics():
    code = "import streamlit as st; print(st.get_option('browser.gatherUsageStats'))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=published().parent, text=True) == "False\n"
