"""Reading the folders, and choosing a view."""

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from robustbench_rl.dashboard import address, choices, page
from robustbench_rl.dashboard.launcher import NO_PUBLISHED
from robustbench_rl.dashboard.views import board, certificates, curves, entry, overview, paper
from robustbench_rl.leaderboard import sources

MAX_PROBLEMS = 50
VIEWS = {
    "overview": "Overview",
    "leaderboard": "Leaderboard",
    "curves": "Robustness curves",
    "certificates": "Certificates",
    "entry": "Entry",
    "paper": "Against the paper",
}


def main(published: Path | None = None) -> None:
    st.set_page_config(page_title="robustbench-rl", layout="wide")
    page.style()
    address.begin()
    view = _navigate()
    asked = [Path(word).expanduser() for word in sys.argv[1:] if word != NO_PUBLISHED] or sources.default_folders()
    public = None if NO_PUBLISHED in sys.argv else published or sources.published()
    own = [place for place in asked if place.exists()]
    with st.container(key="notices"):
        if "files" not in st.session_state:  # reloading the page looks for new results
            st.session_state.files = _signature([*filter(None, [public]), *own])
        shelf = _read(tuple(own), public, st.session_state.files)
        _report_problems(shelf, [place for place in asked if place not in own])
        top = st.container()
    if not (boards := shelf.boards):
        return
    address.carry(*choices.CARRIED)
    if view == "entry":
        entry.show(boards, own)
    else:
        modules = {"overview": overview, "leaderboard": board, "curves": curves, "certificates": certificates}
        (modules | {"paper": paper})[view].show(boards)
    if complaints := address.complaints():
        with top:
            page.notice("The link could not be followed in full.", complaints)


def _navigate() -> str:
    """Streamlit's own menu would drop the task from the address, so these links stand in for it."""
    home = st.Page(lambda: None, title=VIEWS["overview"], default=True)
    pages = {path: st.Page(lambda: None, title=title, url_path=path) for path, title in VIEWS.items()}
    view = st.navigation([home, *pages.values()], position="hidden").url_path
    view = view or ("leaderboard" if address.asked("task") else "overview")
    carried = {key: value for key in choices.CARRIED if (value := address.asked(key))}
    with st.container(horizontal=True, key="views"):
        for path, target in pages.items():
            with st.container(key="here" if path == view else None, width="content"):
                st.page_link(target, query_params=carried)
    return view


def _report_problems(shelf: sources.Shelf, missing: list[Path]) -> None:
    if shelf.problems:
        more = [f"and {len(shelf.problems) - MAX_PROBLEMS:,} more"] if len(shelf.problems) > MAX_PROBLEMS else []
        page.notice("These files could not be read, and are left out:", [*shelf.problems[:MAX_PROBLEMS], *more])
    for folder in missing + shelf.empty or [Path("results")] * (not shelf.boards):
        text = f"There is no result in {folder} yet. Fill it with this command, and then reload the page:"
        page.advice(text, sources.how_to_fill(folder))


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
