import pytest
import torch

from helpers import run

FAULTS = {
    "gpu": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    "cublas": RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
}


@pytest.mark.parametrize("fault", ["cpu", *FAULTS])
@pytest.mark.parametrize("attack", ["pgd:eps=0.1", "pgd:eps=0.1,unmask=true"])
def test_running_out_of_memory_for_gradients_fails_the_cell(attack, fault):
    """It must not be skipped, or attacked more weakly, as if the victim had no gradient."""

    def hungry(observation):
        if observation.requires_grad:
            if fault in FAULTS:
                raise FAULTS[fault]
            torch.empty(2**60, dtype=torch.uint8)
        return -observation

    (result,) = run(task="point", agent=hungry, attack=attack)
    assert result.status == "failed" and "alloc" in result.reason.lower()
