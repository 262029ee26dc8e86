"""What the project ships: its components, the cards in its zoo, and its results."""

from functools import cache
from pathlib import Path

from robustbench_rl import load_results
from robustbench_rl.board.boards import boards as sorted_into_boards
from robustbench_rl.registry.discovery import OURS, installed
from robustbench_rl.registry.specs import parse
from robustbench_rl.store import weights as store
from robustbench_rl.store.card import Card

ROOT = Path(__file__).resolve().parents[2]
ZOO = ROOT / "plugins/robustbench_rl_plugins/zoo"


def bundled(*kinds):
    ours = [plugin for plugin, package in installed().packages.items() if package == OURS and plugin.kind in kinds]
    return sorted(ours, key=lambda plugin: plugin.name)


@cache
def results():
    """The project's own. Entries from elsewhere are on the leaderboard, and not in the docs."""
    return [result for result in load_results(ROOT / "leaderboards") if not result.provenance.elsewhere]


@cache
def boards():
    return {(board.task, board.protocol): board for board in sorted_into_boards([("", each) for each in results()])}


@cache
def cards():
    return [Card.read(folder / store.CARD) for folder in sorted(store.folders([ZOO]))]


@cache
def names(spec):
    """Of the components in a spec, which may be a chain of defenses."""
    return [link.name for link in parse(spec, chain=True)] if spec else []
