"""The app in a headless Chromium."""

import csv
import io
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from contextlib import closing, suppress
from difflib import ndiff
from pathlib import Path

import psutil
import pytest
from own_results import HOPPER, every_kind
from selenium.webdriver.common.keys import Keys

from browser import ROOT, Browser, serving
from helpers import cli
from made_up import ENSEMBLE, HOSTILE, certificate, entry, stored
from robustbench_rl import load_results, report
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
    browser.sees("Blind baseline: Constant action (action=4)")
    browser.settled()
    assert fits(browser)

    browser.jump(f"{address}/?task=cartpole-5&track=standard&columns=yes&defenses=camp&variants=yes")
    browser.sees(shown := figure("cartpole-5", "dqn", "camp:sigma=0.6", "pgd:eps=0.6"))
    rows = [row for row in csv.DictReader(io.StringIO(browser.download("CSV", tmp_path))) if row["agent"] == "dqn"]
    assert {(row["task"], row["defense"][:4]) for row in rows} == {("cartpole-5", "camp")}
    rows = [row for row in rows if row["defense"] == "camp:sigma=0.6"]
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
    browser.sees("How it fails")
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
    | {"agents": ("Agents", "IQL")},
    "curves?task=hopper&entries=cql+%2B+none": {
        "attack": ("Attack", "mad (ℓ∞ budget per step)"),
        "entries": ("Entries", "IQL, undefended"),
    },
    "certificates?entries=dqn+%2B+camp": {"target": set_target, "seeds": "Every training seed"}
    | {"sigma": ("Smoothing σ", "0.6")},
    "entry?entry=cql+%2B+none": {"under": ("Under", "mask:dims=1")},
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
    assert "This view has" not in browser.text()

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
            "Robustness curves": "95% intervals",
            "Certificates": "lower bound",
            "Entry": "Cite it",
        }
        for view, words in views.items():
            browser.settled()
            assert HOSTILE[:60] in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
            browser.open(view)
            browser.sees(words)
        browser.click("tag name", "summary")
        for words in ("The winner is offset:eps=0.1", "-7.2", "12.5", "it has no critic"):
            browser.sees(words)
        assert "rm -rf" not in browser.text() and not browser.all("img[src=x], .katex, a[href='http://x']")
        require_private(browser, server)


@pytest.mark.slow
def test_the_menu_and_a_change_of_attack_keep_the_choices_and_warn_of_no_link(browser, site):
    browser.jump(f"{site[0]}/leaderboard?task=hopper&protocol=strict&track=noise&agents=cql&agents=iql")
    before = browser.choices()
    browser.open("Robustness curves")
    chosen = "".join(f"&entries=cql+%2B+{defense}+(medium-replay-v0)" for defense in ("none", "dmbp"))
    browser.jump(browser.driver.current_url + chosen)
    browser.pick("Attack", "gaussian (Noise std)")
    browser.sees("gaussian on hopper")
    browser.settled()
    assert [each.text.partition(" (")[0].strip(" !") for each in browser.all(".rb-legend span")][:2] in (
        ["CQL, undefended", "CQL + DMBP"],
        ["CQL + DMBP", "CQL, undefended"],
    )
    browser.open("Leaderboard")
    browser.sees("noise track")
    assert browser.choices() == before and "This view has" not in browser.text()


def on_first_screen(browser, selector):
    box = browser.driver.execute_script("return arguments[0].getBoundingClientRect()", browser.all(selector)[0])
    width, height = browser.driver.execute_script("return [innerWidth, innerHeight]")
    return 0 < box["bottom"] <= height and box["right"] <= width


@pytest.mark.slow
def test_what_matters_is_on_the_first_screen_and_a_downloaded_ranking_compiles(browser, site, tmp_path, request):
    request.addfinalizer(lambda: browser.look(1024, 768, dark=False))
    browser.jump(f"{site[0]}/overview")
    assert len(browser.all("[data-testid=stVegaLiteChart]")) == 1 and on_first_screen(browser, ".rb-legend")
    assert on_first_screen(browser, ".rb-card:last-child h3") and browser.text().count(": try ") == 3
    browser.jump(f"{site[0]}/leaderboard?task=cartpole-1&track=certified")
    assert any(each.text.startswith("ties") and each.is_displayed() for each in browser.all(".figure .rb-why"))
    assert fits(browser) and "Blind baseline" in browser.all(".rb-legend")[0].text
    bold = [each.text for each in browser.all(".rb-board .figure:not(.wide) b")]
    Path("board.tex").write_text(latex := browser.download("LaTeX", tmp_path))
    assert re.findall(r"\\textbf\{(.*?)\}", latex) == bold
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "board"], check=True)
    browser.look(390, 700, dark=True)
    browser.jump(f"{site[0]}/leaderboard?task=hopper")
    browser.until(lambda: on_first_screen(browser, ".rb-board tbody tr") and fits(browser))


@pytest.mark.slow
def test_the_page_of_report_opens_from_a_file_and_fits_a_phone(browser, request):
    request.addfinalizer(lambda: browser.look(1024, 768, dark=False))
    report(published=True, task="cartpole-1", output="index.html")
    browser.look(390, 700, dark=True)
    browser.driver.get(Path("index.html").resolve().as_uri())
    assert all(each.get_property("naturalWidth") for each in browser.all("img")) and len(browser.all("img")) > 1
    assert browser.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert not browser.driver.execute_script("return performance.getEntriesByType('resource')")
    assert not (spec := browser.all(".rb-board code")[0]).is_displayed()
    browser.click("css selector", ".rb-board summary")
    assert "--agent ppo --defense smoothing:sigma=0.4+kalman" in spec.text


@pytest.mark.slow
def test_auto_with_a_trace_and_a_video_on_hopper_reaches_the_entry_view(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("robustbench_rl.video.camera.MAX_PICTURES", 4)  # drawing is most of the time that this takes
    line = "run --agent cql --attack none --attack auto:eps=0.05 --episodes 2 --trace --video --jobs 1"
    assert cli(line).exit_code == 0
    (attacked,) = (each for each in load_results("results") if each.threat.size)
    (video,) = Path("results").rglob("*auto*.webp")
    with serving("robustbench_rl", "app", "results", "--no-published", cwd=tmp_path) as (address, _):
        browser.visit(f"{address}/entry")
        browser.sees(f"The winning attack is {attacked.provenance.attacker.winner.partition(':')[0]}: ")
        for words in ("Under auto:eps=0.05", "torso_angle (rad)", "With no attack, the same start returns", video.name):
            browser.sees(words)
        cells = browser.all("[data-testid=stVegaLiteChart] .mark-rect.role-mark path")
        assert len(cells) >= 11 * min(150, attacked.lengths[0])
        (image,) = browser.until(lambda: browser.all("img[src^='data:image/webp']"))
        assert b64decode(image.get_attribute("src").partition(",")[2]) == video.read_bytes()
        assert browser.until(lambda: image.get_property("naturalWidth")) > 600
        browser.pick("Sensor", "foot_angle (rad)")
        browser.until(lambda: browser.choices().get("dimension") == ["4"])


def test_the_checkout_sends_no_usage_statistics():
    code = "import streamlit as st; print(st.get_option('browser.gatherUsageStats'))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=published().parent, text=True) == "False\n"
