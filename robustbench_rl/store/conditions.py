"""What can change a score, but does not stop it from being reused: the libraries' versions, and the device."""

from collections.abc import Mapping

from robustbench_rl.store.schema import Result

_NO_EFFECT = {"robustbench-rl", "python"}  # our own changes raise revisions


def other_conditions(stored: Result, versions: Mapping[str, str], device: str | None) -> str | None:
    """How a stored cell was scored, where that is not how it would be now. `device` is None if it is not known."""
    then = stored.provenance
    changes = [
        f"{name} {then.versions[name]} (now {version})"
        for name, version in versions.items()
        if name not in _NO_EFFECT and then.versions.get(name, version) != version
    ]
    if device and then.device not in (None, device):
        changes.append(f"the device {then.device} (now {device})")
    return f"scored with {', '.join(changes)}" if changes else None
