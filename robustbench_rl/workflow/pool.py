"""Running shards on several cores.

Workers are plain child processes that read shards from a pipe. Unlike `multiprocessing`'s, they never import
the caller's script, they exit as soon as the pipe closes, even after `kill -9`, and a crash costs one shard.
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
from robustbench_rl.workflow.shards import Shard, ShardResult

# Ctrl-C reaches the whole process group, and is the parent's to handle. The arguments are its sys.path.
_BOOT = """import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from robustbench_rl.workflow.pool import serve
serve()"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def run_here(shards: Iterable[Shard]) -> Generator[tuple[Shard, ShardResult]]:
    return ((shard, shard.run()) for shard in shards)


def run_in_workers(shards: Iterable[Shard], jobs: int) -> Generator[tuple[Shard, ShardResult]]:
    """Results as they finish. Shards are taken only as workers come free. Closing this ends the workers."""
    waiting = iter(shards)
    idle = [_Worker() for _ in range(jobs)]
    busy: dict[Future[ShardResult], tuple[_Worker, Shard]] = {}
    with ThreadPoolExecutor(jobs) as threads:
        try:
            while True:
                for shard in islice(waiting, len(idle)):
                    idle[-1].start()
                    busy[threads.submit(idle[-1].run, shard)] = idle[-1], shard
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

    def run(self, shard: Shard) -> ShardResult:
        try:
            pickle.dump(pickle.dumps(shard), self._process.stdin)  # resolved later, off the listening thread
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            return ShardResult(status="failed", reason=f"its worker process died, with status {self._process.wait()}")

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
            result = ShardResult(status="failed", reason=describe(error))
        pickle.dump(result, replies)
        replies.flush()
