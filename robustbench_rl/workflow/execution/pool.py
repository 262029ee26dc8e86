"""Running jobs on several cores.

Workers are plain child processes that read jobs from a pipe. Unlike `multiprocessing`'s, they never import
the caller's script, they exit as soon as the pipe closes, even after `kill -9`, and a crash costs one job.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any

from robustbench_rl.errors import describe
from robustbench_rl.workflow.execution.jobs import J, Job, JobResult

# Ctrl-C reaches the whole process group, and is the parent's to handle. The arguments are its sys.path.
_BOOT = """import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from robustbench_rl.workflow.execution.pool import serve
serve()"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def run_in_workers(jobs: Iterable[J], workers: int) -> Generator[tuple[J, JobResult]]:
    """With `workers` given, this is an executor."""
    waiting = iter(jobs)
    idle = [_Worker() for _ in range(workers)]
    busy: dict[Future[JobResult], tuple[_Worker, J]] = {}
    with ThreadPoolExecutor(workers) as threads:
        try:
            while True:
                for job in islice(waiting, len(idle)):
                    idle[-1].start()
                    busy[threads.submit(idle[-1].run, job)] = idle[-1], job
                    idle.pop()
                if not busy:
                    return
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    idle.append(busy[future][0])
                    yield busy.pop(future)[1], future.result()
        finally:
            for worker in [*idle, *(worker for worker, _ in busy.values())]:
                worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._process: Any = None

    def start(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-P", "-c", _BOOT, *sys.path]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD
            )

    def run(self, job: Job) -> JobResult:
        try:
            pickle.dump(pickle.dumps(job), self._process.stdin)  # resolved later, off the listening thread
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            return JobResult(status="failed", reason=f"its worker process died, with status {self._process.wait()}")

    def stop(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()


def serve() -> None:
    """A worker's life."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a plugin prints must not reach the pipe
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            result = pickle.loads(inbox.get()).run()
        except Exception as error:
            result = JobResult(status="failed", reason=describe(error))
        pickle.dump(result, replies)
        replies.flush()
