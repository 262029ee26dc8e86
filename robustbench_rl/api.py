"""The Python API. The command line is a thin layer over it."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustbench_rl.board import comparison, ranking
from robustbench_rl.board.breaking import BreakingPoint
from robustbench_rl.errors import InputError
from robustbench_rl.exporting.exported import Exported
from robustbench_rl.files import atomic, require_writable
from robustbench_rl.jobs import runner
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.printing.frame import to_frame
from robustbench_rl.printing.notebook import ResultList
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.discovery import installed, rediscover
from robustbench_rl.spec import grid, preview, recipes, tracks
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.certifying import Question, Sample, unattacked
from robustbench_rl.spec.fingerprints import fingerprint
from robustbench_rl.spec.grid import Grid
from robustbench_rl.spec.plan import Planner
from robustbench_rl.spec.recipes import Collected
from robustbench_rl.spec.reuse import StoredCells
from robustbench_rl.spec.suite import read_suite
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.results import read_all
from robustbench_rl.store.schema import Result
from robustbench_rl.store.weights import Weights
from robustbench_rl.tolerances.findings import StressReport
from robustbench_rl.tolerances.request import StressRequest

if TYPE_CHECKING:
    from robustbench_rl.building.assets import Assets
    from robustbench_rl.building.loaded import LoadedVictim
    from robustbench_rl.publishing.submission import Submission
    from robustbench_rl.publishing.verification import Verdict

__all__ = ["Certificate", "Result", "to_frame"]  # besides the functions below

Location = str | PathLike[str]


def run(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    attack: Any = None,
    suite: Location | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    baseline: bool | None = None,
    train: bool = True,
    trace: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    out: Location = "results",
    quiet: bool = False,
    rerun: bool = False,
    video: bool = False,
    track: str | None = None,
) -> list[Any]:
    """Score every combination of task, agent, defense and attack, and return a `Result` for each.

    Each of the four takes a spec, a live object, or a list of them. An option that is None takes the suite's
    value, or else its default: the task's episode count, seed 0, the `strict` protocol, and a baseline.
    A cell that cannot be scored has a `status` and a `reason`; bad input raises `InputError`.
    With `rerun`, every cell is scored afresh, and replaces its stored result if it succeeds. Weights are kept.
    With `video`, each result gets a `.webp` beside it: its worst episode, next to the same start unattacked.
    With no `attack` and no `track`, the cells are the whole verdict: clean, noise, the paper's attacks and the ladder.
    With a `track`, its cells are scored, and `attack` adds to them. A ladder ends where its victim is at the floor.
    With `dry_run`, nothing is run or written, and each cell is a dict whose `action` says what would happen.
    """
    reporter = _reporter(quiet)
    resources = Resources.of(device=device, jobs=jobs, train=train, cluster=cluster)
    components = {"task": task, "agent": agent, "defense": defense, "attack": attack}
    asked = Grid.of(**components, episodes=episodes, seed=seed, protocol=protocol, baseline=baseline, track=track)
    grids = _grids(asked, suite)
    certified = [each.track == "certified" for each in grids]
    if any(certified) and (trace or video or not all(certified)):
        raise InputError("the certified track is run alone, with no trace or video")
    planner = _certifying(grids, Question()) if any(certified) else Planner(grid.cells(grids))
    return _score(planner, StoredCells(_path(out), reporter.warn, trace, rerun), resources, reporter, dry_run, video)


def certify(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    attack: Any = None,
    suite: Location | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    train: bool = True,
    dry_run: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    out: Location = "results",
    quiet: bool = False,
    rerun: bool = False,
    radius: float | Sequence[float] | None = None,
    target: float | None = None,
    confidence: float = 0.95,
    band: str = "order",
    returns: Any = None,
    sigma: float | None = None,
    min_return: float | None = None,
    max_return: float | None = None,
    column: str | None = None,
    track: str | None = None,
) -> list[Any]:
    """Bound each smoothed victim's return under every attack within each radius. Return a `Certificate` for each.

    The first options are `run`'s. A victim that the theorem does not cover is skipped, with the reason.
    With `track="certified"`, the radii include those at which that track ranks.
    With `returns` (a file or an array) and the `sigma` at which they were measured, nothing is run or stored.
    """
    question = Question.of(radius=radius, target=target, confidence=confidence, band=band)
    components = {"task": task, "agent": agent, "defense": defense, "attack": attack}
    asked = Grid.of(**components, episodes=episodes, seed=seed, protocol=protocol, track=track)
    measured = {"sigma": sigma, "min_return": min_return, "max_return": max_return, "column": column}
    if returns is not None:
        if asked.model_fields_set or suite or dry_run:
            raise InputError("returns that you measured are certified alone, with no task, agent, defense or episodes")
        return ResultList([Sample.of(returns=returns, **measured).certify(question)])
    if given := [name for name, value in measured.items() if value is not None]:
        raise InputError(f"{given[0]} describes returns that you measured. A victim's own σ is its defense's sigma key")
    reporter = _reporter(quiet)
    resources = Resources.of(device=device, jobs=jobs, train=train, cluster=cluster)
    stored = StoredCells(_path(out), reporter.warn, rerun=rerun)
    return _score(_certifying(_grids(asked, suite), question), stored, resources, reporter, dry_run, video=False)


def _certifying(grids: list[Grid], question: Question) -> Planner:
    question = question.model_copy(update={"for_track": any(each.track == "certified" for each in grids)})
    return Planner(grid.cells(map(unattacked, grids), certifying=True), question)


def _score(
    planner: Planner, stored: StoredCells, resources: Resources, reporter: Reporter, dry_run: bool, video: bool
) -> list[Any]:
    if video:
        from robustbench_rl.jobs import filming

        filming.require_drawable(planner.cells)
    planner.check(may_train=resources.train, warn=reporter.warn)
    if dry_run:
        return preview.preview(
            planner, stored, None if resources.device == "auto" else resources.device, resources.train
        )
    found = runner.run(planner, stored, resources, reporter)
    if video:
        filming.film(planner, found, stored.store.folder, resources.jobs, reporter)
    return ResultList(found.values())


def stress(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    fault: str | Sequence[str] | None = None,
    keep: float = 0.9,
    output: Location | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    train: bool = True,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    out: Location = "stress-results",
    quiet: bool = False,
    rerun: bool = False,
) -> StressReport:
    """Find one victim's tolerances: the largest size of each fault at which it keeps the share `keep` of its return.

    The victim and the other options are `run`'s. With no `fault`, every installed one is tried, on all sensors and
    on each, and the task's adversary gives the breaking point. With `output`, the report is also an HTML page there.
    """
    reporter, page = _reporter(quiet), None if output is None else _path(output)
    request = StressRequest.of(fault=fault, keep=keep, rerun=rerun, example=bool(page))
    resources = Resources.of(device=device, jobs=jobs, train=train, cluster=cluster)
    victim = {"task": task, "agent": agent, "defense": defense}
    asked = Grid.of(**victim, episodes=episodes, seed=seed, protocol=protocol, baseline=False)
    if page:
        if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
            raise InputError(f"the report is one HTML page, so name a file such as report.html, not {page}")
        require_writable(page.parent)
    found, example = request.fulfil(asked, StoredCells(_path(out), reporter.warn, rerun=rerun), resources, reporter)
    if page:
        from robustbench_rl.tolerances.page import html

        with atomic(page) as draft:
            draft.write_text(html(found, example), encoding="utf-8")
    return found


def train(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    attack: Any = None,
    protocol: str | None = None,
    device: str = "auto",
    threads: int = 1,
    out: Location | None = None,
    quiet: bool = False,
    dry_run: bool = False,
) -> Any:
    """Train one agent, defense or attack, unless its weights exist. Return their `folder` and `card`.

    A defense that changes training trains the agent. An attack is trained against the agent and defense, under
    `protocol`. Weights go to the user's cache, or to the zoo folder `out`.
    With `dry_run`, nothing is trained, and it returns a dict for each piece of `work`, with its `seconds`.
    """
    reporter = _reporter(quiet)
    resources = Resources.of(device=device, threads=threads, sparing=True)
    asked = Grid.of(task=task, agent=agent, defense=defense, attack=attack, protocol=protocol, baseline=False)
    catalog, zoo = Catalog(), None if out is None else _path(out)
    victim = only(list(grid.victims(asked, catalog)), "task, agent and defense")
    if asked.attack:
        named = (each for spec in asked.attack for each in tracks.to_train(spec, victim.task.built, catalog))
        chosen = only(list(named), "attack")
        if not is_fitted(chosen):
            raise InputError(f"{chosen.spec} has nothing to train")
        if dry_run:
            return [each._asdict() for each in preview.preparations(preview.for_cell(victim, chosen, asked.protocol))]
        attacker = resources.assets(reporter).attacker(victim, chosen, asked.protocol)
        # It goes through the cache, so that results name the same weights.
        weights = attacker.find(zoo) or resources.suiting(victim, reporter).assets(reporter).weights(attacker)
        kept = weights if zoo is None else Weights.receive(zoo / attacker.stem, weights.contents())
        return kept.at(chosen.own_threat.size)
    if protocol is not None:
        raise InputError("only an attack is trained under a protocol")
    defended = victim.defense_spec != "none"
    needed = {first.key for each in victim.trainings for first in each.needed}  # these are trained on the way
    trainings = [each for each in victim.trainings if (each.defense or not defended) and each.key not in needed]
    if not trainings:
        raise InputError(f"{victim.defense_spec if defended else victim.agent.spec} has nothing to train")
    training = only(trainings, "thing to train")
    if training.agent or training.player:
        unmet = [*victim.unmet().values()]
    else:  # a filter serves every agent
        unmet = [
            f"{training.label} needs '{need}'"
            for part in victim.defenses
            for need in victim.task.lacks(part.as_trained)
        ]
    if unmet:
        raise InputError("; ".join(unmet))
    if dry_run:
        return [each._asdict() for each in preview.preparations([] if training.find(zoo) else [training])]
    return resources.assets(reporter).weights(training, zoo)


def collect(
    *,
    task: Any = None,
    agent: Any = None,
    steps: int | None = None,
    seed: int = 0,
    id: str | None = None,
    description: str | None = None,
    train: bool = True,
    device: str = "auto",
    quiet: bool = False,
) -> Collected:
    """Write one Minari dataset, unless it exists: the task's own, or `steps` steps of any agent."""
    reporter = _reporter(quiet)
    resources = Resources.of(device=device, train=train)
    request = recipes.CollectRequest.of(task=task, agent=agent, steps=steps, seed=seed, id=id, description=description)
    victim, recipe = request.resolve()
    for warning in victim.warnings:
        reporter.warn(warning)
    return Collected.of(resources.suiting(victim, reporter).assets(reporter).collect(victim, recipe, request.seed))


def load_victim(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    train: bool = True,
    device: str = "cpu",
    quiet: bool = False,
) -> "LoadedVictim":
    """An agent behind its defenses, to `step` in your own loop or to `rollout` under any attack.

    The three components are given as for `run`. Missing weights are trained, unless `train` is False.
    """
    from robustbench_rl.building.loaded import LoadedVictim

    return LoadedVictim(*_one_victim(task, agent, defense, train, device, _reporter(quiet)))


def export(
    *,
    task: Any = None,
    agent: Any = None,
    defense: Any = None,
    output: Location,
    train: bool = True,
    device: str = "auto",
    quiet: bool = False,
) -> Exported:
    """Write a victim as one function from `observation` and `state` to `action` and `next_state`.

    The three components are given as for `run`, and missing weights are trained on `device`. `output` ends in `.onnx`
    or, for torch.export, in `.pt2`. It is written only once it has given the victim's own actions on real steps.
    A victim that cannot be traced raises `InputError`, which names the part.
    """
    from robustbench_rl.building import build
    from robustbench_rl.exporting import formats, writing

    path, reporter = _path(output), _reporter(quiet)
    format = formats.format_of(path)
    spec, assets = _one_victim(task, agent, defense, train, device, reporter)
    require_writable(path.parent)
    victim = build.victim(spec, assets.victim_weights(spec), build.find_device("cpu"))
    reporter.note(f"Tracing and checking {spec.label}.")
    return writing.write(victim, spec.specs, path, format)


def _one_victim(
    task: Any, agent: Any, defense: Any, train: bool, device: str, reporter: Reporter
) -> tuple[VictimSpec, "Assets"]:
    asked = Grid.of(task=task, agent=agent, defense=defense, baseline=False)
    victim = only(list(grid.victims(asked, Catalog())), "task, agent and defense")
    for part in victim.parts:
        fingerprint(part)  # this refuses a file that does not fit
    for warning in victim.warnings:
        reporter.warn(warning)
    resources = Resources.of(device=device, train=train, jobs=1).suiting(victim, reporter)
    return victim, resources.assets(reporter)


def load_results(*places: Location) -> list[Result]:
    """Every result in these folders and files (default: `results`). A damaged file is named on stderr."""
    return ResultList(read_all(map(_path, places or ["results"]), Reporter().warn))


def breaking_points(results: Iterable[Result]) -> list[BreakingPoint]:
    """For each entry among these results that has met its task's adversary, the budget at which it breaks.

    Give it what `run` or `load_results` returns. The `budget` of an entry that never broke is None.
    """
    given = grid.several(results if isinstance(results, Result | str | PathLike) else [*results])
    if wrong := [each for each in given if not isinstance(each, Result)]:
        raise InputError(f"breaking_points takes what run or load_results returns, not a {type(wrong[0]).__name__}")
    return ranking.breaking_points(given)


def report(
    *places: Location,
    format: str | None = None,
    output: Location | None = None,
    task: str | Sequence[str] | None = None,
    protocol: str | None = None,
    view: str | Sequence[str] | None = None,
    published: bool = False,
    attack: str | Sequence[str] | None = None,
    track: str | None = None,
    entry: str | Sequence[str] | None = None,
    variants: bool = False,
) -> str | bytes:
    """The leaderboard as text or HTML, or its curves as the bytes of a PDF, SVG or PNG. With `output`, also a file.

    With no place given, it reads `results` or, if there is no such folder, the published results.
    With `attack`, all tasks share one table, whose columns are the clean score, those attacks and the worst of them.
    Boards are ranked on `adversary`, with the other tracks beside it, or else on the `track` that is named.
    Published variants of a method are left out, unless they are asked for with `variants` or named by `entry`.
    """
    from robustbench_rl.board.report import ReportRequest

    file = None if output is None else _path(output)
    request = ReportRequest(
        format, file, _several(task), protocol, _several(view), _several(attack), track, _several(entry), variants
    )
    return request.fulfil([*map(_path, places)], published, Reporter().warn)


def compare(old: Location, new: Location, *, allow: float = 0.005) -> comparison.FolderChange:
    """Pair the cells of two folders by task and attack, and say whether the new ones are significantly `worse`.

    A victim may lose the share `allow` of its return. Cells that could not be compared are in `failed` and `lacking`,
    and if there are no others, this raises `InputError`.
    """
    if not 0 <= allow < 1:
        raise InputError(f"allow is a share of the return, from 0 to below 1, not {allow}")
    outer, inner = sorted(_path(each).resolve() for each in (old, new))
    if outer in inner.parents:
        raise InputError(f"{inner} is inside {outer}, so its results would be on both sides. Keep the two apart")
    return comparison.compare(load_results(old), load_results(new), allow)


def submit(
    *places: Location, to: Location = "leaderboards", dry_run: bool = False, track: str | None = None
) -> "Submission":
    """Check results for completeness and protocol, and file them all under `to`. Any problem raises `InputError`.

    Each entry must be complete on `track` or, if none is given, on at least one.
    """
    from robustbench_rl.publishing import submission

    return submission.submit(
        [*map(_path, places or ["results"])], _path(to), dry_run=dry_run, track=Grid.of(track=track).track
    )


def verify(
    *places: Location,
    sample: int | None = None,
    seed: int | None = None,
    episodes: int | None = None,
    max_seconds: float | None = None,
    trust: bool = False,
    train: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    quiet: bool = False,
    record: bool = False,
) -> "list[Verdict]":
    """Run stored results again (default: the published ones), and return a verdict on each.

    Code that a result names is imported only with `trust`. A damaged file raises `InputError`.
    Nothing is stored, but for `record`: it reruns a leaderboard's self-reported results, and lists those that agree.
    """
    from robustbench_rl.board.sources import published
    from robustbench_rl.publishing.attestation import attest
    from robustbench_rl.publishing.verification import Verification

    def refuse(problem: str) -> None:
        raise InputError(problem)

    asked = Verification.of(sample=sample, seed=seed, episodes=episodes, max_seconds=max_seconds, trust=trust)
    resources = Resources.of(device=device, jobs=jobs, train=train, cluster=cluster)
    paths = [*map(_path, places or [published()])]
    results, reporter = list(read_all(paths, refuse)), _reporter(quiet)
    return attest(asked, paths, results, resources, reporter) if record else asked.verify(results, resources, reporter)


def _several(value: str | Sequence[str] | None) -> list[str]:
    return grid.several(value or [])


def _grids(asked: Grid, suite: Location | None) -> list[Grid]:
    return [asked] if suite is None else read_suite(_path(suite), asked)


def _path(location: Location) -> Path:
    return Path(location).expanduser()


def _reporter(quiet: bool) -> Reporter:
    reporter = Reporter(quiet)
    rediscover()
    for problem in installed().problems:
        reporter.warn(problem)
    return reporter
