"""Checking results for the leaderboard, and filing them. No code that a result names is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.errors import InputError
from robustbench_rl.estimates import Limits
from robustbench_rl.files import require_writable
from robustbench_rl.grouping import grouped
from robustbench_rl.publishing.completeness import incomplete
from robustbench_rl.publishing.outside import Holdings, may_be_absent, partial_differences
from robustbench_rl.publishing.plausibility import implausible, out_of_bounds, usual
from robustbench_rl.publishing.recorded import (
    NamesCode,
    differences,
    false_weights,
    recorded_bounds,
    recorded_cell,
    recorded_task,
    unsound,
)
from robustbench_rl.spec import tracks
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.spec.certifying import Question
from robustbench_rl.spec.choices import TaskChoice
from robustbench_rl.spec.plan import Plan
from robustbench_rl.spec.records import Records
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.results import ResultStore, read_all
from robustbench_rl.store.schema import AttackerUsed, Result, WeightsUsed
from robustbench_rl.store.weights import Weights

SEED = 0
# A task's own episode count is enough too, where it is lower.
ENOUGH_EPISODES = {"run": 100, "certificate": 500}
ENOUGH_UNSEEN = 20  # on a task that cannot be built without running the submitter's code
SHOWN_PROBLEMS = 30
BY_HAND = "it has a label, or is not marked as needing what the project lacks. Move it out, and file it with submit"


@dataclass(frozen=True, kw_only=True)
class Submission:
    filed: list[Path]
    """The new files; after a dry run, those that there would be."""
    present: int
    """How many results were there already."""
    self_reported: int
    """How many of them all rest on a plugin, weights or files that the project does not hold."""


def submit(places: Sequence[Path], to: Path, *, dry_run: bool, track: str | None = None) -> Submission:
    """All of the results are filed, or none. A file that is there already is never replaced."""
    problems: list[str] = []
    results = list(read_all(places, problems.append))
    if not results and not problems:
        raise InputError(f"there is no result in {places[0]}. Make some with: robustbench-rl run --out {places[0]}")
    store, catalog = ResultStore(to, problems.append), Catalog()
    same_folder = [place.resolve() for place in places] == [to.resolve()]
    holdings = Holdings()
    if same_folder:
        problems += [f"{each.label}: {BY_HAND}" for each in results if _is_unfiled(each, holdings)]
    results = [_with_todays_lists(holdings.as_filed(result), catalog) for result in results]
    existing = results if same_folder else list(read_all([to], problems.append)) if to.is_dir() else []
    taken = {store.published_path(result): result for result in existing}
    new: dict[Path, Result] = {}
    by_task = grouped([*existing, *results], lambda result: result.task)
    seen = {task: [value for each in members for value in usual(each)] for task, members in by_task.items()}
    for result in results:
        if problem := _problem(result, catalog, holdings if same_folder else None) or implausible(
            result, seen[result.task]
        ):
            problems.append(f"{result.label}: {problem}")
        path = store.published_path(result)
        if (there := taken.get(path, new.get(path))) is None:
            new[path] = result
        elif there.returns != result.returns:
            problems.append(f"{result.label}: other scores for this cell are filed as {path}. Leave this one out")
    problems += incomplete(results, existing, [track] if track else [*TRACKS] if same_folder else ["standard"])
    if problems:
        more = [f"and {len(problems) - SHOWN_PROBLEMS:,} more"] if len(problems) > SHOWN_PROBLEMS else []
        raise InputError("\n  ".join(["nothing was filed, because:", *problems[:SHOWN_PROBLEMS], *more]))
    if not dry_run:
        require_writable(to)
        for path, result in new.items():
            result.write(path)
    outside = sum(bool(result.provenance.elsewhere) for result in results)
    return Submission(filed=sorted(new), present=len(results) - len(new), self_reported=outside)


def _with_todays_lists(result: Result, catalog: Catalog) -> Result:
    """The newest file says what a board's tracks are, so none may bring lists of its own."""
    try:
        return result.noting(tracks=tracks.lists(recorded_task(result, catalog, trust=False).built, catalog))
    except InputError:
        return result


def _is_unfiled(result: Result, holdings: Holdings) -> bool:
    return bool(result.labels or (holdings.as_filed(result).provenance.elsewhere and not result.provenance.elsewhere))


def _problem(result: Result, catalog: Catalog, holdings: Holdings | None) -> str | None:
    """With `holdings`, only the project's own weights count: this machine's cache may hold others of the same specs."""
    if result.provenance.live:
        return "it was scored from a live object, so nobody could repeat it. Make that a plugin"
    if result.status == "failed":
        return f"it failed ({result.reason}). Run it again"
    if result.seed != SEED:
        return f"its evaluation seed is {result.seed}. Published results use {SEED}, so that none is a lucky one"
    if result.returns and (problem := unsound(result) or out_of_bounds(result.returns, recorded_bounds(result))):
        return problem
    try:
        task = recorded_task(result, catalog, trust=False)
        built = task.built
    except InputError as error:
        excused = isinstance(error, NamesCode) or may_be_absent(result, "task")
        return _too_few(result, ENOUGH_UNSEEN) if excused else str(error)
    if result.returns and (problem := out_of_bounds(result.returns, Limits(built.min_return, built.max_return))):
        return problem
    enough = min(ENOUGH_EPISODES[result.kind], built.episodes if result.kind == "run" else built.certificate_episodes)
    try:
        return _false_claim(result, task, catalog, holdings) or _too_few(result, enough)
    except InputError as error:
        return str(error)


def _too_few(result: Result, enough: int) -> str | None:
    short = result.returns and result.episodes < enough
    return f"it has {result.episodes} episodes, and needs at least {enough}" if short else None


def _false_claim(result: Result, task: TaskChoice, catalog: Catalog, holdings: Holdings | None) -> str | None:
    asked = Question(band=result.band, confidence=result.confidence) if isinstance(result, Certificate) else None
    try:
        cell = recorded_cell(result, catalog, trust=False)
        plan = Plan.of([cell], asked)
        expected = Records(plan).unscored(cell)
    except InputError as error:
        if isinstance(error, NamesCode) or may_be_absent(result):
            return partial_differences(result, task, catalog)
        raise
    if problem := differences(result, expected) or (result.returns and _weights_problem(result, plan, holdings)):
        return problem
    if result.unmet != [*cell.unmet] and not asked:
        return f"it says that {result.unmet or 'nothing'} is lacking, and that should be {[*cell.unmet]}"
    return None


def _weights_problem(result: Result, plan: Plan, holdings: Holdings | None) -> str | None:
    """Weights that are not here cannot be checked, which is why such a result is self-reported."""
    (cell,), made = plan.cells, result.provenance
    if obstacle := plan.obstacle(cell):
        return f"it has scores, but its cell cannot be run: {obstacle.reason}"
    keys, here = [*dict.fromkeys(each.key for each in cell.victim.trainings)], plan.weights_of(cell)
    if len(keys) != len(made.weights):
        return f"it names {len(made.weights)} sets of weights, and its specs need {len(keys)}"
    if is_fitted(cell.attack) != bool(made.attacker):
        return f"it names {'an attacker, and its attack has none' if made.attacker else 'no attacker, and needs one'}"
    pairs: list[tuple[WeightsUsed | AttackerUsed, Weights | None]] = [
        *zip(made.weights, map(here.get, keys), strict=True)
    ]
    for claimed, weights in [*pairs, *([(made.attacker, plan.attacker_of(cell))] if made.attacker else [])]:
        if weights is None:
            if not made.elsewhere:
                return "it names the zoo's weights, which are not those of its specs. Run it again"
        elif (not holdings or holdings.holds(weights.card.key)) and (problem := false_weights(claimed, weights)):
            return problem
    return None
