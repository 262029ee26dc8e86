"""How much return does an agent keep when its observations are corrupted?

Plugins import `robustbench_rl.plugin` and `robustbench_rl.kit`, and `robustbench_rl.certification` has
closed-form radii and `robustbench_rl.testing` the conformance suite. Every other module is private.
"""

from typing import TYPE_CHECKING, Any

from robustbench_rl.errors import InputError, RobustBenchError
from robustbench_rl.version import __version__

if TYPE_CHECKING:
    from robustbench_rl.api import (
        Certificate,
        Result,
        breaking_points,
        certify,
        collect,
        compare,
        export,
        load_results,
        load_victim,
        report,
        run,
        stress,
        submit,
        to_frame,
        train,
        verify,
    )

__all__ = [
    "Certificate",
    "InputError",
    "Result",
    "RobustBenchError",
    "__version__",
    "breaking_points",
    "certify",
    "collect",
    "compare",
    "export",
    "load_results",
    "load_victim",
    "report",
    "run",
    "stress",
    "submit",
    "to_frame",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    # On first use, so that importing a plugin or asking for --help does not load the runner.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robustbench_rl import api

    return getattr(api, name)
