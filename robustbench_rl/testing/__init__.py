"""The conformance suite behind `robustbench-rl check`, for a plugin's own tests.

from robustbench_rl.testing import assert_conforms

def test_my_defense():
    assert_conforms("my-defense")
"""

from robustbench_rl.testing.suite import Finding, assert_conforms, check

__all__ = ["Finding", "assert_conforms", "check"]
