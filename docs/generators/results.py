"""A method's published results, and a command that repeats some of them."""

from generators.markdown import code, folded, paragraph, shell
from generators.published import boards, names
from robustbench_rl.board import certified
from robustbench_rl.board.ranking import clean_column, flags, standings
from robustbench_rl.board.tables import digits, number
from robustbench_rl.grouping import grouped
from robustbench_rl.store.commands import command, repeating
from robustbench_rl.store.rounding import rounded_down

CERTIFIED = "Certified"
TERMS = (
    "These are the published scores under the `strict` protocol. They are [normalised](../glossary.md#scores) on the "
    "tasks that have reference returns, and elsewhere are mean returns. The 95% intervals are over episodes or, where "
    "an entry has several training seeds, over seeds. A `!` marks a [doubtful score](../flags.md)."
)


def section(plugin):
    found = list((_of_attack if plugin.kind == "attack" else _of_victims)(plugin))
    return [paragraph(TERMS), *found] if found else ["No results are published for it."]


def _strict():
    return [board for (_, protocol), board in boards().items() if protocol == "strict"]


def _score(board, entry, column):
    cell = entry.cell(column)
    return str(number(cell.estimate, digits(board), doubts=flags(board, cell))) if cell.estimate else "–"


def _of_victims(plugin):
    """An agent's page has it undefended, and a defense's page has it with every agent."""

    def is_own(entry):
        return plugin.name in names(getattr(entry, plugin.kind)) and (plugin.kind == "agent") == (
            entry.defense == "none"
        )

    chosen = [(board, each) for board in _strict() for each in standings(board) if is_own(each.entry)]
    chosen.sort(key=lambda pair: (pair[0].task, pair[1].entry.label))
    if not chosen:
        return
    rows = [_row(plugin, board, standing) for board, standing in chosen]
    header = [heading for heading in rows[0] if any(row[heading] != "–" for row in rows)]
    yield folded("Results", header, *([row[heading] for heading in header] for row in rows))
    if CERTIFIED in header:
        yield "The last column is the [certified return](../certificates.md) of the first training seed, at radius σ."
    board, standing = min(chosen, key=lambda pair: len(pair[1].entry.attacked))
    runs = [run for column in board.standard for run in standing.entry.attacked[0].scored(column)]
    victim = {"task": board.task, "agent": runs[0].agent, "defense": runs[0].defense}
    attack = runs[0].attack if standing.entry.blind or not standing.worst else None
    part = "score" if attack and not standing.entry.blind else "row"
    yield paragraph(
        f"This command repeats one {part}. The [suites](../leaderboard.md#what-is-in-leaderboards) repeat them all."
    )
    yield shell(command("run", **victim, attack=attack, episodes=min(run.episodes for run in runs)) + " --no-baseline")


def _row(plugin, board, standing):
    entry = standing.entry
    worst = next((a for a in board.standard if standing.worst and entry.cell(a).estimate is standing.worst), None)
    plain = next((s for s in standings(board) if (s.entry.agent, s.entry.defense) == (entry.agent, "none")), standing)
    bound = next((each for each in certified.certificates(board) if each.entry is entry), None)
    proved = bound and bound.at(bound.sigma)
    return {
        "Task": code(board.task),
        "Agent": code(entry.agent),
        "Defense": code(entry.defense) if plugin.kind == "defense" else "–",
        "Seeds": entry.training_seeds,
        "Clean": _score(board, entry, clean_column(board)),
        "Worst case": _score(board, entry, worst) if worst else "–",
        "Under": code(worst) if worst else "–",
        "Undefended worst case": number(plain.worst, digits(board)) if plain is not standing and plain.worst else "–",
        CERTIFIED: "–" if proved is None else rounded_down(proved, digits(board)),
    }


def _of_attack(plugin):
    """One table for the boards that share a set of columns. A row is over the training seeds that were attacked."""

    def columns(board):
        own = [(name, r) for name, r in board.columns.items() if plugin.name in names(r.attack)]
        return tuple(name for name, _ in sorted(own, key=lambda pair: (pair[1].threat.size, pair[0])))

    runs = []
    for tried, alike in grouped(_strict(), columns).items():
        entries = [
            (board, entry.only(entry.met(tried)))
            for board in alike
            for entry in sorted(board.entries, key=lambda each: each.label)
        ]
        entries = [(board, entry) for board, entry in entries if any(entry.cell(each).estimate for each in tried)]
        attacks = [each for each in tried if any(entry.cell(each).estimate for _, entry in entries)]
        rows = [
            [code(board.task), code(entry.agent), code(entry.defense), entry.training_seeds]
            + [_score(board, entry, column) for column in (clean_column(board), *attacks)]
            for board, entry in entries
        ]
        if rows:
            title = ", ".join(dict.fromkeys(board.task.partition(":")[0] for board, _ in entries))
            yield folded(title, ["Task", "Agent", "Defense", "Seeds", "Clean", *map(code, attacks)], *rows)
        runs += [run for _, entry in entries for each in attacks for run in entry.cell(each).results if run.returns]
    if runs:
        yield paragraph(
            "This command repeats one cell. The [suites](../leaderboard.md#what-is-in-leaderboards) repeat them all."
        )
        yield shell(min(map(repeating, runs), key=len))
