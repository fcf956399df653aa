import pytest
import torch


@pytest.fixture(autouse=True)
def single_threaded_torch(monkeypatch):
    """On tiny tensors, OpenMP's threads only wait for cores that other tests occupy."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
