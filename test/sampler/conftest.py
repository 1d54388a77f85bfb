import pytest
import torch


@pytest.fixture
def device(anywhere):
    """Here, each backend of each device: the kernels and the pure-torch path share no code."""
    return anywhere


@pytest.fixture
def tensors(device):
    """Turns the lists of numbers among some arguments into tensors."""

    def convert(value):
        if isinstance(value, dict):
            return {key: convert(each) for key, each in value.items()}
        if not isinstance(value, list):
            return value
        return torch.tensor(value, device=device, dtype=None if value else torch.int64)

    return lambda *values: [convert(value) for value in values]
