"""A Streamlit server on 127.0.0.1, and a headless Chromium to look at it with."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from selenium import webdriver
from selenium.common.exceptions import TimeoutException, WebDriverException
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

ROOT = Path(__file__).parents[1]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# Drawing animations without a GPU would take most of a test's time.
STILL = """const still = new CSSStyleSheet();
still.replaceSync('* {animation: none !important; transition: none !important; caret-color: transparent !important}');
document.adoptedStyleSheets = [still];"""
JUMP = """window.ran = false;
const app = document.querySelector('[data-test-script-state]');
const watcher = new MutationObserver(() => { window.ran = true; watcher.disconnect(); });
watcher.observe(app, {attributeFilter: ['data-test-script-state']});
clearTimeout(window.patience);
window.patience = setTimeout(() => { window.ran = true; }, 15000); // a quick run may not show in the state
history.pushState({}, '', arguments[0]);
dispatchEvent(new PopStateEvent('popstate'));"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(*words, cwd=ROOT):
    """Run `python -m WORDS`, and yield the address that it prints, with its process."""
    variables = {
        "STREAMLIT_SERVER_PORT": str(free_port()),
        "STREAMLIT_SERVER_HEADLESS": "true",
        "PYTHONUNBUFFERED": "1",
        # Reading results loads the installed plugins, and the tests' own import torch.
        "PYTHONPATH": os.environ.get("PYTHONPATH", "").replace(f"{ROOT / 'tests' / 'site'}", "").lstrip(os.pathsep),
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, words)], cwd=cwd, env=os.environ | variables, **output
    ) as server:
        try:
            yield next(line.split()[-1] for line in server.stdout if "URL" in line), server
        finally:
            server.kill()


class Browser:
    def __init__(self, width=1500, height=1100, dark=False):
        binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
        if not (binary and driver):
            (pytest.fail if os.environ.get("ROBUSTBENCH_RL_CI") else pytest.skip)(
                "there is no chromium and chromedriver"
            )
        options = webdriver.ChromeOptions()
        options.binary_location = binary
        flags = [
            "--headless",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *QUIET.split(),
        ]
        for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": STILL})
        self.look(width, height, dark)

    def look(self, width, height, dark):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})

    def until(self, condition, seconds=60):
        ignored = [WebDriverException]
        try:
            return WebDriverWait(self.driver, seconds, 0.15, ignored).until(lambda _: condition())
        except TimeoutException:
            raise AssertionError(f"it never happened. The page says:\n{self.text()[:2000]}") from None

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def text(self):
        return self.driver.execute_script("return document.body.innerText")

    def sees(self, text):
        self.until(lambda: text in self.text())

    def settled(self):
        """Wait until the script has run to its end, and every chart has drawn something."""
        drawn = """return !!document.querySelector('[data-test-script-state=notRunning]')
            && !!document.querySelector('.rb-terms, .rb-notice, [data-testid=stException]')
            && !document.querySelector('[data-stale=true], [data-testid=stSkeleton]')
            && [...document.querySelectorAll('[data-testid=stVegaLiteChart]')]
                .every(chart => chart.querySelector('.role-mark *'))"""
        self.until(lambda: self.driver.execute_script(drawn))
        assert not self.all("[data-testid=stException], [data-testid=stAlert]"), self.text()

    def visit(self, address):
        self.driver.get(address)
        self.settled()

    def jump(self, address):
        """Follow a link of the open app without loading the app again, as Back and Forward do."""
        if urlsplit(self.driver.current_url).netloc != urlsplit(address).netloc:
            return self.visit(address)
        self.driver.execute_script(JUMP, address)
        self.until(lambda: self.driver.execute_script("return window.ran"))
        return self.settled()

    def choices(self):
        """Those in the address."""
        return parse_qs(urlsplit(self.driver.current_url).query, keep_blank_values=True)

    def open(self, view):
        self.click("link text", view)
        self.until(lambda: self.driver.find_element("css selector", ".st-key-here").text == view)
        self.settled()

    def click(self, how, what):
        self.until(lambda: self.driver.find_element(how, what).click() or True)

    def toggle(self, label):
        self.click("xpath", f"//label[.//p[text()='{label}']]")

    def download(self, label, folder):
        """The text of the file."""
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
        self.click("xpath", f"//button[.//p[text()='{label}']]")
        return self.until(
            lambda: next((p.read_text() for p in folder.glob("[!.]*") if p.suffix != ".crdownload"), None)
        )

    def pick(self, label, option):
        self.offered(label, option).click()

    def offered(self, label, option):
        box = self.until(lambda: self.all(f"input[aria-label$='{label}']"))[0]
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", box)  # a scroll closes its list
        self.until(lambda: box.click() or box.get_attribute("aria-expanded") == "true")
        box.send_keys(Keys.CONTROL, "a")
        box.send_keys(option)
        return self.until(lambda: next((o for o in self.all("[role=option]") if o.text == option), None))

    def close(self):
        self.driver.quit()
