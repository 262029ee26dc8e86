"""Where a score comes from, and how to cite it."""

from collections.abc import Iterator, Sequence

from robustbench_rl.errors import printable
from robustbench_rl.leaderboard.formats.latex import escape
from robustbench_rl.leaderboard.tables import Item, Table
from robustbench_rl.results.schema import Result


def provenance(results: Sequence[Result]) -> Table:
    facts = dict.fromkeys(fact for result in results for fact in _facts(result))
    return Table("Provenance", "", ["What", "As recorded"], [[Item(name), Item(value)] for name, value in facts])


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    made, threat = result.provenance, result.threat
    yield "Environment", made.env_id
    yield "Episodes", f"{result.episodes:,}, from evaluation seed {result.seed}"
    if threat.kind != "none":
        model = ", ".join(filter(None, [threat.kind, threat.norm, f"per {threat.per}", f"{threat.units} units"]))
        yield "Threat", f"{model}; size {threat.size:g}, and the largest measured {threat.max_used or 0:.4g}"
    for used in made.weights:
        name = " with ".join(filter(None, [used.agent, used.defense]))
        yield "Weights", f"{name}: seed {used.seed}, {used.steps:,} updates, SHA-256 {used.sha256[:16]}…"
        yield "Trained by", used.command
        if data := used.data:
            about = f"{data.get('id')}, {data.get('steps')} steps, SHA-256 {str(data.get('sha256'))[:16]}…"
            yield "Data", f"{about} {data.get('description', '')}"
    for name, value in made.files.items():
        yield "File", f"{name}: SHA-256 {value[:16]}…"
    yield "Versions", ", ".join(f"{name} {version}" for name, version in made.versions.items())
    yield "Run", f"{made.created}, on {made.device}, in {result.seconds:g} s"


def citation(result: Result) -> str:
    """A BibTeX entry for the score, and then the works behind its components."""
    made = result.provenance
    note = f"{result.label}; version {made.versions.get('robustbench-rl')}, result {result.identity}"
    note = escape(note).replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")  # BibTeX counts these
    entry = [
        f"@misc{{robustbench-rl-{result.identity[:8]},",
        "  title = {robustbench-rl: A Benchmark for Reinforcement Learning under Observation Attacks},",
        f"  year = {{{escape(made.created[:4])}}},",
        f"  note = {{{note}}}",
        "}",
    ]
    return "\n".join([*entry, *(f"% {printable(work).replace('@', ' at ')}" for work in made.citations)])
