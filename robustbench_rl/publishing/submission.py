"""Checking results for the leaderboard, and filing them. No code that a result names is imported.

A new result must fit today's components. One that is filed already is a record, which answers only to the revisions,
weights and lists of attacks that it names.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robustbench_rl.errors import InputError
from robustbench_rl.estimates import LEVEL, Estimate, Limits
from robustbench_rl.files import digest, require_writable, write_all
from robustbench_rl.grouping import grouped
from robustbench_rl.publishing import agreement, claims
from robustbench_rl.publishing.cells import NamesCode, Rebuilder
from robustbench_rl.publishing.completeness import incomplete
from robustbench_rl.publishing.outside import Holdings, is_unmarked, may_be_absent
from robustbench_rl.publishing.plausibility import implausible, out_of_bounds, usual
from robustbench_rl.store.lists import standard_attacks, track_lists
from robustbench_rl.store.results import ResultStore, read_all
from robustbench_rl.store.schema import Result

SEED = 0
# A task's own episode count is enough too, where it is lower.
ENOUGH_EPISODES = {"run": 50, "certificate": 500}
FEWEST_EPISODES = 20  # for a record, and on a task that cannot be built without running the submitter's code
SHOWN_PROBLEMS = 30
_MACHINE_PATH = re.compile(r"""[="']((?:/|~|[A-Za-z]:[/\\])[^,"'\s]+)""")
BY_HAND = "it has a label, or is not marked as needing what the project lacks. Move it out, and file it with submit"


@dataclass(frozen=True, kw_only=True)
class Submission:
    filed: list[Path]
    """The new files; after a dry run, those that there would be."""
    present: int
    """How many results were there already."""
    self_reported: int
    """How many of them all rest on a plugin, weights or files that the project does not hold."""
    unbuilt: dict[str, str]
    """The tasks that cannot be built here, with the reason. Their records were checked only against themselves."""


def submit(places: Sequence[Path], to: Path, *, dry_run: bool, track: str | None = None) -> Submission:
    """All of the results are filed, or none. A file that is there already is never replaced."""
    problems: list[str] = []
    results = list(read_all(places, problems.append))
    if not results and not problems:
        raise InputError(f"there is no result in {places[0]}. Make some with: robustbench-rl run --out {places[0]}")
    same_folder = [place.resolve() for place in places] == [to.resolve()]
    records = results if same_folder else list(read_all([to], problems.append)) if to.is_dir() else []
    by_task = grouped([*records, *results], lambda result: result.task)
    seen = {task: [value for each in members for value in usual(each)] for task, members in by_task.items()}
    taken = {key: record for record in records for key in _keys(record)}
    rebuilder, holdings, new, accepted = Rebuilder(trust=False), Holdings(), list[Result](), list[Result]()
    for result in results:
        if there := result if same_folder else next(filter(None, map(taken.get, _keys(result))), None):
            problem = _conflict(result, there, LEVEL / len(results)) or _problem(result, rebuilder, record=True)
            problem = BY_HAND if same_folder and is_unmarked(result) else problem
        else:
            new.append(there := _with_todays_lists(holdings.as_filed(result), rebuilder))
            taken |= dict.fromkeys(_keys(result), there)
            problem = _problem(there, rebuilder, record=False)
        accepted.append(there)
        if problem := problem or implausible(result, seen[result.task]):
            problems.append(f"{result.label}: {problem}")
    problems += incomplete(accepted, [*records, *new], track)
    if problems:
        more = [f"and {len(problems) - SHOWN_PROBLEMS:,} more"] if len(problems) > SHOWN_PROBLEMS else []
        raise InputError("\n  ".join(["nothing was filed, because:", *problems[:SHOWN_PROBLEMS], *more]))
    paths = [*map(ResultStore(to, problems.append).published_path, new)]
    if not dry_run:
        require_writable(to)
        write_all(dict(zip(paths, new, strict=True)))
    outside = sum(bool(result.provenance.elsewhere) for result in accepted)
    return Submission(
        filed=sorted(paths), present=len(results) - len(new), self_reported=outside, unbuilt=rebuilder.unbuilt
    )


def _keys(result: Result) -> list[str]:
    """Two results that share either are one cell. An older one's `configs` may lack a key, and then its specs tell."""
    answer = result.inputs if result.returns else None
    return [digest([result.slot, answer]), digest([result.settings, result.specs, answer])]


def _conflict(result: Result, filed: Result, level: float) -> str | None:
    """A rerun of a filed cell may round differently, and is then left out with no complaint."""
    if not (result.returns and filed.returns) or result.returns == filed.returns:
        return None
    differs = agreement.gap(Estimate(filed.returns), Estimate(result.returns), level).problem
    return differs and "other scores for this cell are filed already. Leave this one out"


def _with_todays_lists(result: Result, rebuilder: Rebuilder) -> Result:
    """The newest file says what a board's tracks are, so none may bring lists of its own."""
    try:
        task = rebuilder.task(result)
        return result.noting(tracks=track_lists(task), standard_attacks=standard_attacks(task))
    except InputError:
        return result


def _problem(result: Result, rebuilder: Rebuilder, *, record: bool) -> str | None:
    if result.provenance.live:
        return "it was scored from a live object, so nobody could repeat it. Make that a plugin"
    if result.status == "failed":
        return f"it failed ({result.reason}). Run it again"
    if result.seed != SEED:
        return f"its evaluation seed is {result.seed}. Published results use {SEED}, so that none is a lucky one"
    if not record and (path := _MACHINE_PATH.search(" ".join(result.specs.values()))):
        return f"it would publish the path {path[1]}. Run it again with a path from the working folder"
    returns, lists = result.returns, result.provenance.tracks
    if returns and (problem := claims.unsound(result) or out_of_bounds(returns, claims.recorded_bounds(result))):
        return problem
    fewest = min(FEWEST_EPISODES, lists.episodes) if record and lists else FEWEST_EPISODES
    try:
        if problem := claims.false_revision(result):
            return problem
        if older := claims.superseded(result):
            return _too_few(result, fewest) if record else f"{older}, so score it afresh"
    except InputError as error:
        return str(error)
    try:
        task = rebuilder.task(result)
    except InputError as error:
        excused = isinstance(error, NamesCode) or may_be_absent(result, "task")
        return _too_few(result, fewest) if excused or (record and result.task in rebuilder.unbuilt) else str(error)
    if returns and (problem := out_of_bounds(returns, Limits(task.min_return, task.max_return))):
        return problem
    enough = min(ENOUGH_EPISODES[result.kind], task.episodes if result.kind == "run" else task.certificate_episodes)
    try:
        return _false_claim(result, rebuilder, record) or _too_few(result, min(enough, fewest) if record else enough)
    except InputError as error:
        return str(error)


def _too_few(result: Result, enough: int) -> str | None:
    short = result.returns and result.episodes < enough
    return f"it has {result.episodes} episodes, and needs at least {enough}" if short else None


def _false_claim(result: Result, rebuilder: Rebuilder, record: bool) -> str | None:
    try:
        blank = rebuilder.blank(result)
    except InputError as error:
        if not isinstance(error, NamesCode) and not may_be_absent(result):
            raise
        threat = None if may_be_absent(result, "attack") else rebuilder.threat(result)
        return claims.partial_differences(result, rebuilder.task(result), threat)
    if problem := claims.differences(result, blank):
        return problem
    if result.unmet != blank.unmet and (result.waived or not record):
        return f"it says that {result.unmet or 'nothing'} is lacking, and that should be {blank.unmet}"
    return _false_weights(result, blank, rebuilder, record) if result.returns else None


def _false_weights(result: Result, blank: Result, rebuilder: Rebuilder, record: bool) -> str | None:
    """Weights that are not here cannot be checked. A record may name others than those that are here now."""
    made, here = result.provenance, blank.provenance
    count, fitted = rebuilder.trained_parts(result)
    if count != len(made.weights):
        return f"it names {len(made.weights)} sets of weights, and its specs need {count}"
    if fitted != bool(made.attacker):
        return f"it names {'an attacker, and its attack has none' if made.attacker else 'no attacker, and needs one'}"
    if claims.has_other_weights(result, blank):
        return None if record else "the weights or attacker here are not those that it names. Run it again"
    if not (record or made.elsewhere) and rebuilder.trainings(result):
        return "it names the zoo's weights, which are not those of its specs. Run it again"
    pairs = [(used, right) for used in made.weights for right in here.weights if used.sha256 == right.sha256]
    for used, right in [*pairs, *([(made.attacker, here.attacker)] if here.attacker else [])]:
        for name in ("seed", "winner", "steps", "budget"):
            if (claimed := getattr(used, name, None)) != (true := getattr(right, name, None)):
                return f"its weights' {name} should be {true}, not {claimed}"
    return None
