"""Shows a call that skips the dispatcher to a profiler, and under `debug` logs its kernels."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler

from pyg_lib._kernels import trace
from pyg_lib._runtime.config import config

_logger = logging.getLogger("pyg_lib")


def is_on() -> bool:
    return config.debug or profiler._is_profiler_enabled


def call(op: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if not is_on():
        return function(*arguments)
    with torch._C._profiler._RecordFunctionFast(f"pyg::{op}"):
        return log_kernels(op, function, *arguments)


def log_kernels(op: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if not (config.debug and _logger.isEnabledFor(logging.DEBUG)):
        return function(*arguments)
    with trace.recording() as names:
        result = function(*arguments)
    _logger.debug("%s ran %s", op, "; ".join(names) or "in torch")
    return result
