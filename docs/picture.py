"""Retake the README's picture of the app: python docs/picture.py [ADDRESS]. It needs [dev] and Chromium.

The picture is of the first page, unless an address such as 'leaderboard?track=adversary' is given.
"""

import sys
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import Browser, serving

WIDTH = 1200
# Down to the first heading after the rankings.
HEIGHT = "return document.querySelector('[data-testid=stHeading]').getBoundingClientRect().top - 4"

if __name__ == "__main__":
    with closing(Browser(WIDTH)) as browser, serving("streamlit", "run", "app/main.py") as (address, _):
        browser.visit(f"{address}/{''.join(sys.argv[1:2])}")
        browser.look(WIDTH, round(browser.until(lambda: browser.driver.execute_script(HEIGHT))), dark=False)
        browser.settled()
        browser.driver.save_screenshot(Path(__file__).with_name("leaderboard.png"))
