"""Reading the folders, and choosing a view."""

import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import streamlit as st

from robustbench_rl.dashboard import entry, page, views
from robustbench_rl.dashboard.launcher import NO_PUBLISHED
from robustbench_rl.leaderboard import sources

MAX_PROBLEMS = 50
VIEWS = {
    "leaderboard": ("Leaderboard", views.leaderboard),
    "curves": ("Robustness curves", views.robustness),
    "certificates": ("Certificates", views.certificates),
    "entry": ("Entry", entry.show),
    "paper": ("Against the paper", views.paper),
}


def main(published: Path | None = None) -> None:
    st.set_page_config(page_title="robustbench-rl", layout="wide")
    page.style()
    asked = [Path(word).expanduser() for word in sys.argv[1:] if word != NO_PUBLISHED] or sources.default_folders()
    public = None if NO_PUBLISHED in sys.argv else published or sources.published()
    own = [place for place in asked if place.exists()]
    if "files" not in st.session_state:  # reloading the page looks for new results
        st.session_state.files = _signature([*filter(None, [public]), *own])
    shelf = _read(tuple(own), public, st.session_state.files)

    extra = {"entry": [own]}  # where its videos lie
    pages = [
        st.Page(
            partial(view, shelf.boards, *extra.get(path, [])), title=title, url_path=path, default=path == "leaderboard"
        )
        for path, (title, view) in VIEWS.items()
    ]
    chosen = st.navigation(pages, position="top")
    if shelf.problems:
        more = [f"and {len(shelf.problems) - MAX_PROBLEMS:,} more"] if len(shelf.problems) > MAX_PROBLEMS else []
        page.notice("These files could not be read, and are left out:", [*shelf.problems[:MAX_PROBLEMS], *more])
    for folder in [place for place in asked if place not in own] + shelf.empty or [Path("results")] * (
        not shelf.boards
    ):
        page.notice(f"There is no result in {folder} yet. Fill it with this command, and then reload the page:")
        st.code(sources.how_to_fill(folder), "bash", wrap_lines=True)
    if shelf.boards:
        chosen.run()


@st.cache_resource(max_entries=1, show_spinner="Reading results")
def _read(own: tuple[Path, ...], public: Path | None, signature: int) -> sources.Shelf:
    """Results are kept from the garbage collector, whose walks over them would hold up the first view."""
    gc.unfreeze()  # so that the previous ones can go
    gc.disable()
    try:
        return sources.read(own, public)
    finally:
        gc.freeze()
        gc.enable()


def _signature(places: Sequence[Path]) -> int:
    """It changes when a file does."""
    paths = [f"{folder}/{name}" for place in places for folder, _, names in os.walk(place) for name in names]
    return hash(tuple((path, _modified(path)) for path in [*map(str, places), *paths]))


def _modified(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:  # a run has just renamed it
        return 0
