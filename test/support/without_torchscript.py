"""Hooks that skip what needs TorchScript on a torch without it, as from 2.16. PyG 2.8 needs it."""

import traceback
from pathlib import Path

import pytest
import torch

import pyg_lib


def _lacks_torchscript(error):
    """pyg_lib itself must do without, so an error from its own code still fails."""
    if error.__cause__:
        return _lacks_torchscript(error.__cause__)
    if not (isinstance(error, AttributeError) and error.obj is torch.jit):
        return False
    culprit = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    return not culprit.is_relative_to(Path(pyg_lib.__file__).parent)


def _excuse(report, call):
    if call and call.excinfo and _lacks_torchscript(call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, "needs TorchScript")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _excuse(report, getattr(report, "call", None))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return _excuse((yield), call)
