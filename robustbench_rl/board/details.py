"""Where a score comes from, and how to cite it."""

from collections.abc import Iterator, Sequence

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.formats.latex import escape
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.board.titles import rounded
from robustbench_rl.errors import printable
from robustbench_rl.files import digest
from robustbench_rl.store.commands import command
from robustbench_rl.store.rounding import decimals
from robustbench_rl.store.schema import Result


def provenance(results: Sequence[Result]) -> Table:
    facts = dict.fromkeys(fact for result in results for fact in _facts(result))
    return Table("Provenance", "", ["What", "As recorded"], [[Item(name), Item(value)] for name, value in facts])


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    made, threat = result.provenance, result.threat
    yield "Environment", made.env_id
    for role, label in result.labels.items():
        yield "Label", f"{label}: {getattr(result, role)}"
    yield "Episodes", f"{result.episodes:,}, from evaluation seed {result.seed}"
    if threat.links:
        yield "Threat", threat.description
    elif not threat.harmless:
        yield (
            "Threat",
            f"{threat.description}; size {threat.size:g}, and the largest measured {threat.max_used or 0:.4g}",
        )
    for used in made.weights:
        name = " with ".join(spec.partition(":")[0] for spec in (used.agent, used.defense) if spec)
        yield "Weights", f"{name}: seed {used.seed}, {used.steps:,} updates, SHA-256 {used.sha256[:16]}…"
        if data := used.data:
            about = f"{data.get('id')}, {data.get('steps')} steps, SHA-256 {str(data.get('sha256'))[:16]}…"
            yield "Data", f"{about} {data.get('description', '')}"
    if attacker := made.attacker:
        yield "Attacker", f"{attacker.winner or result.attack}, SHA-256 {attacker.sha256[:16]}…"
    for plugin in made.plugins:
        yield "Plugin", f"the {plugin.kind} {plugin.name}, of {plugin.origin}"
    for needed in made.elsewhere:
        yield "Self-reported", f"the project does not hold {needed}"
    for name, value in made.files.items():
        yield "File", f"{name}: SHA-256 {value[:16]}…"
    yield "Versions", ", ".join(f"{name} {version}" for name, version in made.versions.items())
    yield "Run", f"{made.created}, on {made.device}, in {result.seconds:g} s"


def training_commands(result: Result) -> Iterator[str]:
    """For the weights behind a result. They are made from its specs, so a file cannot slip another command in."""
    made, victim = result.provenance, {"task": result.task, "agent": result.agent}
    if any(used.agent and not used.defense for used in made.weights):
        yield command("train", **victim)
    if sum(bool(used.defense) for used in made.weights) == 1:  # train takes one at a time, where run takes any number
        yield command("train", **victim, defense=result.defense)
    if made.attacker:
        yield command("train", **victim, defense=result.defense, attack=result.attack, protocol=result.protocol)


def members(result: Result) -> Table | None:
    """How an ensemble chose the attack that was scored, strongest first."""
    attacker = result.provenance.attacker
    if not (attacker and attacker.members):
        return None
    unit = "normalised score" if result.provenance.references else "mean return"
    caption = (
        f"The winner is {rounded(attacker.winner or '')}. Each member has the victim's {unit} on validation seeds."
    )
    table = Table("Members", caption, ["Member", "Validation", "Episodes", "Seconds", "Note"])
    tried = [each.validation_return for each in attacker.members if each.validation_return is not None]
    for each in sorted(attacker.members, key=lambda m: (m.validation_return is None, m.validation_return or 0)):
        name = rounded(each.attack) + ("" if each.learned_at is None else f" (learned at {each.learned_at:.3g})")
        if (value := each.validation_return) is None:
            table.rows.append([Item(name), Item("–", "gap"), Item(""), Item(""), Item(each.reason or "not tried")])
            continue
        score = result.normalized(value)
        text = f"{value:z.{decimals(tried)}f}" if score is None else f"{score:z.1f}"
        won = each.attack == attacker.winner and value == attacker.validation_return
        cost = Item(f"{each.episodes:,}", "number"), Item(f"{each.seconds:,.1f}", "number")
        table.rows.append([Item(name), Item(text, "number"), *cost, Item("winner" * won)])
    return table


def citation(board: Board, entry: Entry, results: Sequence[Result]) -> str:
    """A BibTeX entry for the score that these results make together, and then the works behind its components."""
    made, identities = [result.provenance for result in results], sorted(result.identity for result in results)
    how = f"under {results[0].attack}" if results[0].kind == "run" else "certified"
    seeds = f", over {len(entry.attacked)} training seeds" if len(results) >= len(entry.attacked) > 1 else ""
    versions = ", ".join(sorted({each.versions.get("robustbench-rl", "unknown") for each in made}))
    note = f"{entry.label} {how} on {board.title}{seeds}; version {versions}, "
    note += f"result{'s' * (len(results) > 1)} {', '.join(identities)}"
    note = escape(note).replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")  # BibTeX counts these
    lines = [
        f"@misc{{robustbench-rl-{(digest(identities) if len(results) > 1 else identities[0])[:8]},",
        "  title = {robustbench-rl: A Benchmark for Reinforcement Learning under Observation Attacks},",
        f"  year = {{{escape(max(each.created for each in made)[:4])}}},",
        f"  note = {{{note}}}",
        "}",
    ]
    works = dict.fromkeys(work for each in made for work in each.citations)
    return "\n".join([*lines, *(f"% {printable(work).replace('@', ' at ')}" for work in works)])
