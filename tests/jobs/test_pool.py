import os
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass

from robustbench_rl.jobs.job import Job
from robustbench_rl.jobs.pool import WorkerPool


@dataclass(frozen=True, kw_only=True, eq=False)
class Introspection(Job):
    pause: float = 0

    def _perform(self):
        time.sleep(self.pause)
        return [os.getpid(), threading.active_count(), len(sys.stdin.read())]


def finish(pool, *jobs):
    for job in jobs:
        pool.start(job)
    found = {}
    while len(found) < len(jobs):
        found |= pool.finished()
    return [found[job].value for job in jobs]


def test_a_worker_has_one_thread_and_no_input_and_serves_job_after_job():
    """On Windows, importing NumPy hangs while another thread waits on the pipe."""
    with closing(WorkerPool(2)) as pool:
        (first,), (second,) = finish(pool, Introspection()), finish(pool, Introspection())
    assert first[0] != os.getpid() and first[1:] == [1, 0]
    assert second == first


def test_a_job_that_is_cancelled_frees_its_worker_and_leaves_no_reply():
    with closing(WorkerPool(2)) as pool:
        pool.start(slow := Introspection(pause=1000))
        assert finish(pool, Introspection()) and pool.free == 1
        pool.cancel(slow)
        assert all(finish(pool, Introspection(), Introspection()))
