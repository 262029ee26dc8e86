"""Running jobs on several cores.

Workers are plain child processes that read jobs from a pipe. Unlike `multiprocessing`'s, they never import
the caller's script, and a crash costs one job. None outlives its parent, even after `kill -9`.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from typing import Any

from robustbench_rl.errors import describe
from robustbench_rl.jobs.jobs import J, Job, JobResult, ready

# Ctrl-C reaches the whole process group, and is the parent's to handle. The arguments are its sys.path.
_BOOT = """import faulthandler, signal, sys
faulthandler.enable()
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from robustbench_rl.jobs.pool import serve
serve()"""
# A busy worker cannot see its pipe close. So each has a guard, whose own pipe closes only if the parent dies.
_GUARD = """import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.read(0, 1)
os.kill(int(sys.argv[1]), 9)"""
GRACE_SECONDS = 2.0  # for an interrupted job to remove what it has half written
WAKE_SECONDS = 0.5  # on Windows, Ctrl-C does not end a wait
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class WorkerPool:
    """An executor. Workers start as they are needed, and serve call after call, so each imports torch once."""

    def __init__(self, size: int) -> None:
        self._workers = [_Worker() for _ in range(size)]

    def __call__(self, jobs: Iterable[J | None]) -> Generator[tuple[J, JobResult]]:
        waiting, idle = iter(jobs), self._workers[::-1]
        busy: dict[Future[JobResult], tuple[_Worker, J]] = {}
        with ThreadPoolExecutor(len(idle)) as threads:
            try:
                while True:
                    for job in ready(waiting, len(idle)):
                        idle[-1].start()
                        busy[threads.submit(idle[-1].run, job)] = idle[-1], job
                        idle.pop()
                    if not busy:
                        return
                    for future in wait(busy, WAKE_SECONDS, FIRST_COMPLETED).done:
                        idle.append(busy[future][0])
                        yield busy.pop(future)[1], future.result()
            finally:
                _cut_short([worker for future, (worker, _) in busy.items() if not future.done()])

    def close(self) -> None:
        """A later call starts new workers."""
        for worker in self._workers:
            worker.stop()


def run_in_workers(jobs: Iterable[J | None], workers: int) -> Generator[tuple[J, JobResult]]:
    """With `workers` given, this is an executor whose workers serve one call."""
    with closing(WorkerPool(workers)) as pool:
        yield from pool(jobs)


def _cut_short(working: list["_Worker"]) -> None:
    try:
        for worker in working:
            worker.interrupt()
        deadline = time.monotonic() + GRACE_SECONDS
        for worker in working:
            worker.wait(deadline)
    finally:
        for worker in working:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._process: Any = None
        self._guard: Any = None

    def start(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-P", "-c", _BOOT, *sys.path]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD
            )
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD, str(self._process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def run(self, job: Job) -> JobResult:
        try:
            pickle.dump(pickle.dumps(job), self._process.stdin)  # so that a job that fails to load is read whole
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):  # on Windows, a broken pipe is a plain OSError
            self.wait(time.monotonic() + GRACE_SECONDS)
            self._process.kill()
            self._guard.kill()  # the worker's number may now go to another process
            status = self._process.wait()
            cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
            return JobResult(status="failed", reason=f"its worker process died, with status {status}{cause}")

    def interrupt(self) -> None:
        self._process.terminate()

    def wait(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))

    def stop(self) -> None:
        processes = [each for each in (self._process, self._guard) if each]
        for process in processes:
            process.kill()
        for process in processes:
            with suppress(OSError), process:  # this closes its pipes, and waits for it
                pass


def serve() -> None:
    """A worker's life. It has one thread: on Windows, one that waits on a pipe can make another's imports hang."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a plugin that asks for input must not wait on the pipe
    os.dup2(2, 1)  # nor must what it prints reach the other
    sys.stdout = sys.stderr  # or wait in a buffer
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while True:
            job = pickle.load(requests)
            try:
                result = pickle.loads(job).run()
            except Exception as error:
                result = JobResult(status="failed", reason=describe(error))
            pickle.dump(result, replies)
            replies.flush()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGTERM)
    except (EOFError, OSError, pickle.UnpicklingError):  # the parent has gone
        os._exit(0)
