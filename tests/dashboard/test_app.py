"""The app in a headless Chromium."""

import subprocess
import sys
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from browser import Browser, serving
from helpers import score, wait_until
from made_up import ENSEMBLE, HOSTILE, certificate, entry, stored
from robustbench_rl import load_results
from robustbench_rl.leaderboard.sources import published


@pytest.fixture
def browser():
    with closing(Browser()) as opened:
        yield opened


def figure(task, agent, defense, attack, kind="run"):
    wanted = (kind, agent, defense, attack, "strict")
    (found,) = [
        r for r in load_results(published() / task) if (r.kind, r.agent, r.defense, r.attack, r.protocol) == wanted
    ]
    return f"{found.mean if found.score is None else found.score:.1f}"


@pytest.mark.slow
def test_every_view_shows_published_numbers_and_a_chart(browser, tmp_path):
    hopper = "hopper-medium-replay"
    with serving("streamlit", "run", "app/main.py") as (address, server):
        browser.driver.get(address)
        browser.sees(figure(hopper, "cql", "dmbp", "gaussian:eps=0.1"))
        browser.settled()
        browser.pick("Task", "cartpole-5")
        browser.sees(figure("cartpole-5", "dqn", "camp:sigma=0.6", "pgd:eps=0.6"))
        browser.driver.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
        )
        browser.settled()
        next(button for button in browser.all("button") if "CSV" in button.text).click()
        wait_until(Path("leaderboard.csv").exists)
        assert "cartpole-5,strict" in Path("leaderboard.csv").read_text()

        browser.open("Certificates")
        browser.sees("Certificates on cartpole-5")
        browser.pick("Smoothing σ", "0.6")
        browser.sees(figure("cartpole-5", "dqn", "camp:sigma=0.6", "none", "certificate"))
        browser.settled()

        browser.open("Robustness curves")
        browser.sees("95% bands")
        browser.pick("Task", hopper)
        browser.sees(f"on {hopper}")
        browser.pick("Attack", "mask (Hidden dimensions)")
        browser.sees(figure(hopper, "cql", "dmbp", "mask:dims=1"))
        browser.settled()

        browser.open("Entry")
        browser.sees("Recovered")
        browser.pick("Under", "mad:eps=0.1")
        browser.sees(f"--task {hopper} --agent cql --defense dmbp --attack mad:eps=0.1")
        browser.sees(figure(hopper, "cql", "dmbp", "mad:eps=0.1"))
        browser.settled()

        browser.open("Against the paper")
        browser.sees("Reported by its authors, on other data")
        browser.pick("Compared under", "mad:eps=0.1")
        browser.sees("88.9")
        browser.settled()
        require_private(browser, server)  # before a reload, which empties the browser's list of what it fetched

        browser.driver.get(f"{address}?task=highway")
        browser.sees("highway, strict protocol")
        browser.open("Certificates")
        browser.sees("Certificates on highway")
        browser.settled()


def require_private(browser, server):
    process = psutil.Process(server.pid)
    assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert not any("libtorch" in each.path for each in process.memory_maps())
    fetched = browser.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(name.startswith("http://127.0.0.1") for name in fetched)


@pytest.mark.slow
def test_own_folders_with_hostile_names_bad_files_and_nothing(browser, tmp_path):
    options = {"task": HOSTILE, "labels": {"defense": HOSTILE}, "provenance": {"attacker": ENSEMBLE}}
    folder = stored([*entry(HOSTILE, *[[41, 44]] * 3, **options), certificate(HOSTILE, [1, 2, 3], task=HOSTILE)])
    (folder / "<b>cut.json").write_text("{")
    Path("empty").mkdir()
    with serving("robustbench_rl", "app", "results", "empty", cwd=tmp_path) as (address, server):
        browser.driver.get(address)
        for words in ("<b>cut.json is damaged", "There is no result in", "(yours)", "42.5"):
            browser.sees(words)
        for view, words in {"Robustness curves": "bands", "Certificates": "lower bound", "Entry": "Cite it"}.items():
            browser.settled()
            assert HOSTILE[:60] in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
            browser.open(view)
            browser.sees(words)
        for words in ("The winner is offset:eps=0.1", "-7.2", "12.5", "it has no critic"):
            browser.sees(words)
        assert "rm -rf" not in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
        require_private(browser, server)


@pytest.mark.slow
def test_the_entry_view_plays_a_cells_video(browser, tmp_path):
    score(task="gym:id=CartPole-v1,horizon=3", agent="random", attack="uniform:eps=0.1", episodes=2, video=True)
    (video,) = Path("results").rglob("*.webp")
    with serving("robustbench_rl", "app", "results", "--no-published", cwd=tmp_path) as (address, _):
        browser.driver.get(f"{address}/entry")
        browser.sees(video.name)
        (image,) = browser.until(lambda: browser.all("img[src^='data:image/webp']"))
        assert b64decode(image.get_attribute("src").partition(",")[2]) == video.read_bytes()
        assert browser.until(lambda: image.get_property("naturalWidth")) > 600


def test_the_checkout_sends_no_usage_statistics():
    code = "import streamlit as st; print(st.get_option('browser.gatherUsageStats'))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=published().parent, text=True) == "False\n"
