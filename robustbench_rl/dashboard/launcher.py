"""Starting the app from an installed package, where there is no checkout's configuration."""

import threading
from collections.abc import Sequence
from pathlib import Path

from robustbench_rl.errors import InputError

NO_PUBLISHED = "--no-published"
OPTIONS = (
    "--server.address=127.0.0.1",
    "--server.showEmailPrompt=false",
    "--server.fileWatcherType=none",
    "--browser.gatherUsageStats=false",
    "--theme.light.primaryColor=#0072B2",
    "--theme.dark.primaryColor=#2B8CC4",
    "--client.toolbarMode=viewer",
)


def launch(places: Sequence[Path], port: int | None, *, published: bool) -> None:
    for place in places:
        if not place.exists():
            raise InputError(f"there is no file or folder {place}")
    from streamlit.web import cli

    from robustbench_rl.board import sources
    from robustbench_rl.dashboard import reading

    places = [place.resolve() for place in places]
    folders = places or sources.default_folders(), sources.published() if published else None
    threading.Thread(target=reading.read, args=folders, daemon=True).start()  # while the server and the browser start
    options = [*OPTIONS, *([f"--server.port={port}"] if port else [])]
    arguments = [*([] if published else [NO_PUBLISHED]), *map(str, places)]
    cli.main(["run", str(Path(__file__).parent / "script" / "leaderboard.py"), *options, "--", *arguments], "streamlit")
