import os
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, repeat

from robustbench_rl.building.session import Session
from robustbench_rl.jobs.jobs import Job, JobResult
from robustbench_rl.jobs.pool import WorkerPool


@dataclass(frozen=True, kw_only=True)
class Introspection(Job):
    pause: float = 0

    def _perform(self):
        time.sleep(self.pause)
        return JobResult(returns=[os.getpid(), threading.active_count(), len(sys.stdin.read())])


def job(pause=0):
    return Introspection(session=Session(), device="cpu", pause=pause)


def test_a_worker_has_one_thread_and_no_input_and_serves_call_after_call():
    """On Windows, importing NumPy hangs while another thread waits on the pipe."""
    with closing(WorkerPool(2)) as pool:
        ((_, first),), ((_, second),) = pool([job()]), pool(chain([job()], repeat(None)))
    assert first.returns[0] != os.getpid() and first.returns[1:] == [1, 0]
    assert second.returns == first.returns


def test_a_job_that_is_cut_short_leaves_no_reply_for_the_next_call():
    with closing(WorkerPool(2)) as pool:
        with closing(pool([job(1000), job()])) as finished:
            assert next(finished)[0].pause == 0
        assert [outcome.status for _, outcome in pool([job(), job()])] == ["ok", "ok"]
