"""The scheduler on its own, with jobs that only note their names."""

from dataclasses import dataclass
from functools import partial

import pytest

from robustbench_rl.jobs.graph import Graph
from robustbench_rl.jobs.job import Job


@dataclass(frozen=True, kw_only=True, eq=False)
class Note(Job):
    name: str
    log: list

    def _perform(self):
        self.log.append(self.name)
        return self.name


def test_shared_work_is_done_once_the_most_urgent_first_and_cancelled_work_never():
    graph, log = Graph(None, 1), []

    async def cell(name, priority):
        shared = await graph.job(Note(name="weights", log=log), key="weights")
        return shared.value, (await graph.job(Note(name=name, log=log), (priority,))).value

    async def everything():
        nodes = [graph.start(partial(cell, name, priority)) for name, priority in (("slow", 2), ("quick", 1))]
        graph.cancel(graph.job(Note(name="needless", log=log)))
        return [await node for node in nodes]

    assert graph.run(graph.start(everything)) == [("weights", "slow"), ("weights", "quick")]
    assert log == ["weights", "quick", "slow"]


def test_an_error_in_any_node_ends_the_graph():
    graph, log = Graph(None, 1), []

    async def refuse():
        raise ValueError("no")

    graph.start(refuse)
    with pytest.raises(ValueError, match="no"):
        graph.run(graph.job(Note(name="late", log=log)))
    assert log == []
