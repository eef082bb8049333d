import functools

import pytest
import torch
import tutti


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.device_count():
        pytest.skip("no GPU")
    return request.param


@functools.cache
def alone(device):
    return tutti.Communicator(device=device, unique_id=tutti.unique_id(), rank=0, world=1)


@pytest.fixture
def comm(device):
    """A communicator of one rank, for tests that need no processes."""
    return alone(device)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTTI_CACHE", str(tmp_path / "cache"))
