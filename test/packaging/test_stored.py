"""What each release stored opens whole, and computes what it did. See support/stored.py."""

import importlib
import pickle
from pathlib import Path

import pytest
import torch
from stored import MODULES, outcome
from torch.testing import assert_close

import pyg_lib

DATA = Path(__file__).parents[1] / "data"


def each_file(pattern):
    paths = sorted(DATA.glob(f"stored_*/{pattern}"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}"
    )


def expectations(path):
    return torch.load(path.with_name("expected.pt"))


def assert_computes_as_it_did(model, path, device="cpu"):
    inputs, expected = expectations(path)["cases"][path.name]
    actual = outcome(model, [each.to(device) for each in inputs])
    assert_close(actual, expected, check_device=False, rtol=1e-5, atol=1e-5)


@each_file("pickled_*")
def test_pickled_models(path, device):
    assert_computes_as_it_did(torch.load(path, device, weights_only=False), path, device)


@each_file("pickled_functions*")
def test_stored_functions_are_the_public_ones(path):
    functions = torch.load(path, weights_only=False).functions
    assert len(functions) > 50
    for (module, name), function in functions.items():
        assert function is getattr(importlib.import_module(module), name)


@each_file("scripted_*")
def test_scripted_programs(path):
    assert_computes_as_it_did(torch.jit.load(path), path)


@pytest.mark.slow
@each_file("*.pt2")
def test_exported_programs(path):
    if torch.__version__ < (writer := expectations(path)["torch"].partition("+")[0]):
        pytest.skip(f"torch promises to open its exports of {writer} only in later releases")
    assert_computes_as_it_did(torch.export.load(path).module(), path)


@each_file("muon.pt")
def test_muon_goes_on_as_it_did(path):
    state, weight, grad, expected = torch.load(path)
    change = expected - weight
    optimizer = pyg_lib.optim.Muon([weight.requires_grad_()])
    optimizer.load_state_dict(state)
    weight.grad = grad
    optimizer.step()
    assert (weight - expected).norm() <= 0.05 * change.norm()  # The iteration is in bfloat16.


def test_pickles_name_no_private_module():
    for module in MODULES:
        for value in filter(callable, map(vars(module).get, module.__all__)):
            assert "._" not in value.__module__
            assert pickle.loads(pickle.dumps(value)) is value
