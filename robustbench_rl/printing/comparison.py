"""What `compare` prints."""

from collections.abc import Iterator

from robustbench_rl.board import formats
from robustbench_rl.board.comparison import FolderChange, VictimChange
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable
from robustbench_rl.store.rounding import decimals

CAPTION = (
    "Mean returns. A detectable loss is the smallest that would be found 19 times in 20. "
    "Shares are of the old victim's best return, above the task's lowest if it has one."
)


def lines(found: FolderChange) -> Iterator[str]:
    yield formats.write([*map(_table, found.victims)], "table")
    gaps = [*(f"Not compared: {each}" for each in (*found.failed, *found.lacking)), *found.notes]
    yield from map(printable, gaps)
    worse = [f"{each.new} under {cell.attack}" for each in found.victims for cell in each.cells if cell.worse]
    if worse:
        more = f", and in {len(worse) - 1} more of the tests" * (len(worse) > 1)
        yield printable(f"The new results are significantly worse for {worse[0]}{more}.")
    else:
        yield f"The new results are not significantly worse{', where they could be compared' * bool(gaps)}."
    overall = max((each.cells[-1].detectable / each.stake for each in found.victims if each.stake), default=None)
    if overall is not None:
        yield f"The smallest loss that it could have found, if every cell had it, is {overall:.1%}."


def _table(victim: VictimChange) -> Table:
    places = decimals(value for cell in victim.cells for value in (cell.old, cell.new))

    def loss(value: float) -> str:
        return f"{value:z.{places}f}" + (f" ({value / victim.stake:z.1%})" if victim.stake else "")

    title = victim.new if victim.new == victim.old else f"{victim.new}, against {victim.old}"
    table = Table(title, CAPTION, ["Attack", "Episodes", "Old", "New", "Loss", "Detectable loss", ""])
    for cell in victim.cells:
        means = (f"{mean:z.{places}f}" for mean in (cell.old, cell.new))
        numbers = [f"{cell.episodes:,}", *means, loss(cell.old - cell.new), loss(cell.detectable)]
        table.rows.append([Item(cell.attack), *(Item(each, "number") for each in numbers), Item("worse" * cell.worse)])
    return table.trimmed()
