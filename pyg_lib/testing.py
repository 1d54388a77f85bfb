"""Decorators for tests. Only applying one needs pytest."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

Test = Callable[..., Any]


def withSeed(func: Test) -> Test:
    """Seeds torch before each run of the test.

    Examples:
        >>> @withSeed
        ... def test_seed():
        ...     print(torch.initial_seed())
        >>> test_seed()
        12345
    """

    @functools.wraps(func)
    def seeded(*args: Any, **kwargs: Any) -> None:
        torch.manual_seed(12345)
        func(*args, **kwargs)

    return seeded


def withCUDA(func: Test) -> Test:
    """Runs the test with `device` set to the CPU, and to the first GPU if there is one.

    Examples:
        >>> @withCUDA
        ... def test_sum(device):
        ...     assert torch.ones(2, device=device).sum() == 2
        >>> test_sum.pytestmark[0].name
        'parametrize'
    """
    import pytest

    names = ["cpu", "cuda:0"] if torch.cuda.is_available() else ["cpu"]
    return pytest.mark.parametrize("device", list(map(torch.device, names)), ids=names)(func)


def onlyCUDA(func: Test) -> Test:
    """Skips the test without a GPU.

    Examples:
        >>> @onlyCUDA
        ... def test_move():
        ...     assert torch.ones(2).cuda().is_cuda
        >>> test_move.pytestmark[0].kwargs
        {'reason': 'needs a GPU'}
    """
    return _skip_unless(torch.cuda.is_available(), "needs a GPU", func)


def onlyTriton(func: Test) -> Test:
    """Skips the test without Triton.

    Examples:
        >>> @onlyTriton
        ... def test_import():
        ...     import triton
        >>> test_import.pytestmark[0].kwargs
        {'reason': 'needs Triton'}
    """
    return _skip_unless(importlib.util.find_spec("triton") is not None, "needs Triton", func)


def _skip_unless(condition: bool, reason: str, func: Test) -> Test:
    import pytest

    return pytest.mark.skipif(not condition, reason=reason)(func)
