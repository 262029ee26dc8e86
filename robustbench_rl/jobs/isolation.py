"""Whether all scoring and training is kept out of this process, so that a plugin's crash costs one job."""

from contextvars import ContextVar

always_in_workers = ContextVar("always_in_workers", default=False)
"""The command sets it. A Python caller's single job stays in its own process, where a debugger can reach it."""
