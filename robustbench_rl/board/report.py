"""What `report` writes: every board's tables, or its figures."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from robustbench_rl.board import (
    certified,
    curves,
    failures,
    formats,
    papers,
    ranking_tables,
    selection,
    sources,
    sweeps,
)
from robustbench_rl.board.boards import Board
from robustbench_rl.board.columns import ChosenColumn, choose_columns
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ranking import default_ranking, ranking
from robustbench_rl.board.tables import Table
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.board.web import page
from robustbench_rl.errors import InputError, hint
from robustbench_rl.files import atomic, require_writable
from robustbench_rl.store.commands import command

VIEWS = ("scores", "certificates", "paper", "failures")
MAX_SERIES = 18
MAX_PANELS = 36


@dataclass(frozen=True)
class ReportRequest:
    kind: str | None
    output: Path | None
    tasks: Sequence[str]
    protocol: str | None
    views: Sequence[str]
    attacks: Sequence[str] = ()
    track: str | None = None
    entries: Sequence[str] = ()
    variants: bool = False

    def fulfil(self, places: Sequence[Path], published: bool, warn: Callable[[str], None]) -> str | bytes:
        by_suffix = {f".{suffix}": kind for kind, suffix in formats.SUFFIXES.items()}
        usual = by_suffix.get(self.output.suffix.lower(), "table") if self.output else "table"
        kind = _choice("format", self.kind or usual, formats.SUFFIXES)
        views = [_choice("view", view, VIEWS) for view in self.views]
        track = self.track and _choice("track", self.track, TRACKS)
        if track and (views or self.attacks):
            raise InputError("a track has its own columns. Leave out --view and --attack, or leave out --track")
        places = places or sources.default_folders()
        shelf = sources.read(places, sources.published() if published or not places else None)
        for problem in shelf.problems:
            warn(problem)
        if not shelf.boards:
            folder = places[0] if places else Path("results")
            raise InputError(f"there is no result in {folder}. Fill it with: {sources.how_to_fill(folder)}")
        boards = self._chosen(shelf.boards)
        made = track_report(boards, kind, track) if track else report(boards, kind, views, self.attacks)
        if self.output:
            if self.output.is_dir():
                raise InputError(f"{self.output} is a folder. Name a file to write")
            require_writable(self.output.parent)
            with atomic(self.output) as draft:
                draft.write_bytes(made.encode() if isinstance(made, str) else made)
        return made

    def _chosen(self, boards: Sequence[Board]) -> Sequence[Board]:
        """A task goes by its spec, or by its name alone. One that names a dataset gives that part of its board."""

        def names(board: Board) -> set[str]:
            return {board.task.lower(), board.task.partition(":")[0].lower()}

        def named(task: str, board: Board) -> list[Board]:
            return [board] if task in names(board) else [part for part in board.parts if task in names(part)]

        if self.tasks:
            known = {name for board in boards for each in (board, *board.parts) for name in names(each)}
            tasks = [_choice("task here named", task, known) for task in self.tasks]
            boards = [*dict.fromkeys(each for task in tasks for board in boards for each in named(task, board))]
        if self.protocol:
            protocol = _choice("result under the protocol", self.protocol, {board.protocol for board in boards})
            boards = [board for board in boards if board.protocol == protocol]
        if self.entries:
            known = {name for board in boards for entry in board.entries for name in _called(entry)}
            asked = {_choice("entry here named", " ".join(name.split()), known) for name in self.entries}
            holding = (board for board in boards if any(asked & _called(entry) for entry in board.entries))
            return [board.only(lambda entry: bool(asked & _called(entry)), variants=True) for board in holding]
        return [board.with_variants for board in boards] if self.variants else boards


def _called(entry: Entry) -> set[str]:
    return {entry.title.lower(), entry.label.lower()}


def _choice(what: str, value: str, valid: Collection[str]) -> str:
    if (chosen := value.strip().lower()) not in valid:
        raise InputError(f"there is no {what} '{value}'. {hint(chosen, valid)}")
    return chosen


def report(boards: Sequence[Board], kind: str, views: Sequence[str], attacks: Sequence[str] = ()) -> str | bytes:
    """With no views named: the scores and, unless attacks are chosen, the certificates."""
    if kind == "html" and not (views or attacks):
        return _page(boards)
    views = views or VIEWS[: 1 if attacks else 2]
    if attacks and not {"scores", "failures"} & {*views}:
        raise InputError("--attack chooses among the scores. Add --view scores, or leave it out")
    columns = choose_columns(boards, attacks) if attacks else None
    if kind in formats.FIGURE_FORMATS:
        return _drawn([figure for board in boards for figure in _figures(board, views, columns)], kind)
    found = [] if columns is None or "scores" not in views else [*selection.selected(boards, columns)]
    remaining = [view for view in views if columns is None or view != "scores"]
    found += [table for board in boards for table in _tables(board, remaining, _names(board, columns))]
    if not found:
        raise InputError(f"these results have nothing for the view '{views[0]}'")
    return page.of_rankings((), found, overview=False) if kind == "html" else formats.write(found, kind)


def _page(boards: Sequence[Board]) -> str:
    """Every ranked track that has scores. A board that is complete on none gets its tables."""
    found = {board: default_ranking(board) for board in boards}
    rankings = [each for lead in found.values() if lead.has_scores for each in (lead, *lead.beside)]
    rest = [table for board in boards if not found[board].has_scores for table in _tables(board, VIEWS[:2], None)]
    return page.of_rankings(rankings, rest, overview=True)


def track_report(boards: Sequence[Board], kind: str, track: str) -> str | bytes:
    if not (found := [each for board in boards if (each := ranking(board, track)).placings]):
        raise InputError(f"no result here is on the {track} track. Make some with: robustbench-rl run --track {track}")
    if kind == "html":
        return page.of_rankings(found, (), overview=False)
    if kind not in formats.FIGURE_FORMATS:
        return formats.write([*map(ranking_tables.table, found)], kind)
    figures: list[curves.Figure] = []
    for each in found:
        columns = frozenset(rung.name for placing in each.placings for rung in placing.curve)
        figures += (
            filter(None, [ranking_tables.figure(each)]) if each.x_label else sweeps.robustness(each.board, columns)
        )
    return _drawn([figure.fullest(MAX_SERIES) for figure in figures], kind)


def _drawn(figures: Sequence[curves.Figure], kind: str) -> bytes:
    if not figures:
        raise InputError("there is no curve to draw: that takes an attack with a size, or a certificate")
    if kind != "pdf" and len(figures) > MAX_PANELS:
        raise InputError(
            f"these results make {len(figures)} figures, and one image holds {MAX_PANELS}. "
            "Choose with --task, --protocol or --view, or take a PDF, which has a page for each"
        )
    return formats.draw(figures, kind)


def _tables(board: Board, views: Sequence[str], only: frozenset[str] | None) -> Iterator[Table]:
    if "scores" in views:
        others = [*ranking_tables.other_attacks(found := default_ranking(board))]
        if found.has_scores:
            yield ranking_tables.table(found)
        elif others:
            example = command("run", task=board.example.task, track=found.track.name)
            others[-1].notes.append(f"No entry here is complete on a ranked track. To rank one, give it to: {example}")
        yield from others
    if "certificates" in views and (shown := certified.certificates(board)):
        yield certified.table(board, shown)
    if "failures" in views:
        yield from failures.rates(board, only)
    for each in (board, *board.parts) if "paper" in views else ():
        if compared := papers.comparison(each):
            yield papers.table(each, compared)


def _names(board: Board, columns: Sequence[ChosenColumn] | None) -> frozenset[str] | None:
    return None if columns is None else frozenset(each.names[board] for each in columns if board in each.names)


def _figures(board: Board, views: Sequence[str], columns: Sequence[ChosenColumn] | None) -> Iterator[curves.Figure]:
    if "scores" in views:
        for figure in sweeps.robustness(board, _names(board, columns)):
            yield figure if len(figure.series) <= len(curves.COLOURS) else figure.fullest(MAX_SERIES)
    if "certificates" in views:
        yield from certified.figures(board, certified.first_seeds(certified.certificates(board)))
