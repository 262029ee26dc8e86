"""What the keys of the agents that read another library's file share."""

from typing import Any

from pydantic import field_validator

from robustbench_rl.plugin import Config


class CheckpointConfig(Config):
    @field_validator("normalize", mode="before", check_fields=False)
    @classmethod
    def _none(cls, value: Any) -> Any:
        return "none" if value and str(value).lower() in ("none", "false") else value

    def names_code(self) -> bool:
        """No file is unpickled freely, and an ONNX graph has only the operators that are built into its runtime."""
        return False
