"""A stand-in for the pool. Its jobs travel as real ones do, but run in this process, in a chosen order."""

from contextvars import ContextVar

from robustbench_rl.jobs import resources, travel


def use_fake_workers(monkeypatch, perform=travel.perform, choose=lambda running: 0):
    """Every job goes to them. This returns the jobs that were running as each one finished, with that one first."""
    history = []

    class Workers:
        def __init__(self, size):
            self.size, self.running = size, []

        @property
        def free(self):
            return self.size - len(self.running)

        def start(self, job):
            self.running.append(job)

        def cancel(self, job):
            self.running.remove(job)

        def finished(self):
            job = self.running.pop(choose(self.running))
            history.append([job, *self.running])
            return [(job, perform(travel.pack(job)[0]))]

        def close(self):
            pass

    monkeypatch.setattr(resources, "WorkerPool", Workers)
    monkeypatch.setattr("robustbench_rl.jobs.graph.always_in_workers", ContextVar("always", default=True))
    return history
