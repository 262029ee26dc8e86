"""The frame of every page: the menu, the notices, and the chosen view."""

import sys
from collections.abc import Callable
from pathlib import Path

import streamlit as st

from robustbench_rl.board import sources
from robustbench_rl.dashboard import address, choices, page, reading
from robustbench_rl.dashboard.launcher import NO_PUBLISHED
from robustbench_rl.dashboard.views import board, certificates, curves, entry, overview, paper

MAX_PROBLEMS = 50
VIEWS: dict[str, tuple[str, Callable[..., None]]] = {
    "overview": ("Overview", overview.show),
    "leaderboard": ("Leaderboard", board.show),
    "curves": ("Robustness curves", curves.show),
    "certificates": ("Certificates", certificates.show),
    "entry": ("Entry", entry.show),
    "paper": ("Against the paper", paper.show),
}


def main(published: Path | None = None) -> None:
    st.set_page_config(page_title="robustbench-rl", layout="wide")
    page.style()
    address.begin()
    view = _navigate()
    asked = [Path(word).expanduser() for word in sys.argv[1:] if word != NO_PUBLISHED] or sources.default_folders()
    own = [place for place in asked if place.exists()]
    public = None if NO_PUBLISHED in sys.argv else published or sources.published()
    with st.container(key="notices"):
        with st.spinner("Reading results"):
            if "shelf" not in st.session_state:  # reloading the page looks for new results
                st.session_state.shelf = reading.read(own, public)
        shelf: sources.Shelf = st.session_state.shelf
        _report_problems(shelf, [place for place in asked if place not in own])
        top = st.container()
    if not (boards := shelf.boards):
        return
    address.carry(*choices.CARRIED)
    _, show = VIEWS[view]
    show(boards, *[own] * (view == "entry"))  # its videos lie there
    if complaints := address.complaints():
        with top:
            page.notice(complaints[0], complaints[1:])


def _navigate() -> str:
    """Streamlit's own menu would drop the task from the address, so these links stand in for it."""
    home = st.Page(lambda: None, title="robustbench-rl", default=True)
    pages = {path: st.Page(lambda: None, title=title, url_path=path) for path, (title, _) in VIEWS.items()}
    view = st.navigation([home, *pages.values()], position="hidden").url_path
    view = view or ("leaderboard" if address.asked("task") else "overview")
    carried = {key: values for key in choices.CARRIED if (values := st.query_params.get_all(key))}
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
