"""Running jobs on several cores.

Workers are plain child processes that read jobs from a pipe. Unlike `multiprocessing`'s, they never import
the caller's script, and a crash costs one job. None outlives its parent, even after `kill -9`.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any

from robustbench_rl.errors import describe
from robustbench_rl.workflow.execution.jobs import J, Job, JobResult

# Ctrl-C reaches the whole process group, and is the parent's to handle. The arguments are its sys.path.
_BOOT = """import faulthandler, signal, sys
faulthandler.enable()
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from robustbench_rl.workflow.execution.pool import serve
serve()"""
# A worker that hangs in C, holding the interpreter's lock, cannot see its pipe close. So each has a guard, whose own
# pipe closes only if the parent dies.
_GUARD = """import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.read(0, 1)
os.kill(int(sys.argv[1]), 9)"""
GRACE_SECONDS = 2.0  # for an interrupted job to remove what it has half written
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
            working = [worker for worker, _ in busy.values()]
            try:
                for worker in working:
                    worker.interrupt()
                deadline = time.monotonic() + GRACE_SECONDS
                for worker in working:
                    worker.wait(deadline)
            finally:
                for worker in [*idle, *working]:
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
            pickle.dump(pickle.dumps(job), self._process.stdin)  # resolved later, off the listening thread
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
    """A worker's life."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a plugin prints must not reach the pipe
    sys.stdout = sys.stderr  # nor wait in a buffer
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while True:
            try:
                result = pickle.loads(inbox.get()).run()
            except Exception as error:
                result = JobResult(status="failed", reason=describe(error))
            pickle.dump(result, replies)
            replies.flush()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGTERM)
