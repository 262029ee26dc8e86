"""The key `units`, which attacks and faults share."""

from typing import Annotated, Literal

from pydantic import Field

Units = Annotated[
    Literal["raw", "std", "policy-std"],
    Field(description="raw; std, multiples of the dataset's std; or policy-std, of the policy's"),
]
