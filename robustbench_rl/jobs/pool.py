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
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from robustbench_rl.jobs import travel
from robustbench_rl.jobs.job import Done, Job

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
    """Workers start as they are needed, and serve job after job, so each imports torch once."""

    def __init__(self, size: int) -> None:
        self._idle, self._threads = [_Worker() for _ in range(size)], ThreadPoolExecutor(size)
        self._busy: dict[Job[Any], tuple[_Worker, Future[Done[Any]]]] = {}

    @property
    def free(self) -> int:
        return len(self._idle)

    def start(self, job: Job[Any]) -> None:
        packed, _ = travel.pack(job)
        self._idle[-1].start()
        self._busy[job] = self._idle[-1], self._threads.submit(self._idle[-1].run, packed)
        self._idle.pop()

    def finished(self) -> list[tuple[Job[Any], Done[Any]]]:
        wait([future for _, future in self._busy.values()], WAKE_SECONDS, FIRST_COMPLETED)
        found = [(job, future.result()) for job, (_, future) in self._busy.items() if future.done()]
        for job, done in found:
            self._idle.append(self._busy.pop(job)[0])
            if job.device == "cuda" and done.value is None:  # some CUDA errors spoil the whole process
                self._idle[-1].stop()
        return found

    def cancel(self, job: Job[Any]) -> None:
        worker, future = self._busy[job]
        _cut_short([] if future.done() else [worker])
        wait([future])
        self._idle.insert(0, self._busy.pop(job)[0])

    def close(self) -> None:
        try:
            _cut_short([worker for worker, future in self._busy.values() if not future.done()])
        finally:
            for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
                worker.stop()
            self._threads.shutdown()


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

    def run(self, job: bytes) -> Done[Any]:
        try:
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):  # on Windows, a broken pipe is a plain OSError
            self.wait(time.monotonic() + GRACE_SECONDS)
            self._process.kill()
            self._guard.kill()  # the worker's number may now go to another process
            status = self._process.wait()
            cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
            return Done(reason=f"its worker process died, with status {status}{cause}")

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
            pickle.dump(travel.perform(pickle.load(requests)), replies)
            replies.flush()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGTERM)
    except (EOFError, OSError, pickle.UnpicklingError):  # the parent has gone
        os._exit(0)
