"""Muon against torch's, which gets each slice as a parameter of its own."""

import copy
import inspect
import io
import pickle
from pathlib import Path

import pytest
import torch
from oracle import raises
from torch.nn import Parameter

from pyg_lib.optim import Muon

SHAPES = [(3, 24, 40), (24, 40), (2, 40, 24), (2, 24, 40), (2, 32, 32), (1, 5), (2, 7, 1)]


def parameters(device, shapes=SHAPES, dtype=torch.float32):
    return [Parameter(torch.randn(shape, device=device, dtype=dtype)) for shape in shapes]


def slices(tensors):
    return [matrix for tensor in tensors for matrix in tensor.view(-1, *tensor.shape[-2:])]


def step(optimizer, grads):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    before = [param.detach().clone() for param in params]
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad.clone()
    optimizer.step()
    return [param.detach() - old for param, old in zip(params, before, strict=True)]


def exact_update(direction, steps=5):
    """By the map of the singular values, in float64."""
    left, values, right = torch.linalg.svd(direction.double().cpu(), full_matrices=False)
    values = values / values.norm()
    for _ in range(steps):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_the_arguments_are_torchs():
    ours, torchs = (
        [(p.name, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in (Muon, torch.optim.Muon)
    )
    assert ours == [*torchs, ("use_syrk", None), ("layout", "in_out")]


@pytest.mark.slow
@pytest.mark.parametrize("use_syrk", [None, False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": torch.tensor(0.02), "nesterov": False, "weight_decay": 0, "momentum": 0.5},
        {"adjust_lr_fn": "match_rms_adamw", "weight_decay": 2, "eps": 5.0},
        {"ns_coefficients": (2.0, -1.5, 0.5), "ns_steps": 3, "adjust_lr_fn": "original"},
        {"ns_steps": 0},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_slice_gets_torchs_update(anywhere, options, use_syrk):
    params = parameters(anywhere)
    twins = [Parameter(matrix.detach().clone()) for matrix in slices(params)]
    ours = Muon(params, **options, use_syrk=use_syrk, layout="out_in")
    torchs = torch.optim.Muon(twins, **options)
    for _ in range(3):
        grads = [torch.randn_like(param) for param in params]
        for actual, expected in zip(
            slices(step(ours, grads)), step(torchs, slices(grads)), strict=True
        ):
            # One rounding to bfloat16 that falls the other way grows to this in five steps.
            assert (actual - expected).norm() <= 0.05 * expected.norm()
        means = [ours.state[param]["momentum_buffer"] for param in params]
        expected = [torchs.state[twin]["momentum_buffer"] for twin in twins]
        torch.testing.assert_close(slices(means), expected)


@pytest.mark.parametrize("adjust_lr_fn", [None, "match_rms_adamw"])
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 4), (4, 64)])
def test_a_stack_steps_as_torchs_linear_layers_do(device, inputs, outputs, adjust_lr_fn):
    # The matrix shares the stack's shape, but is [out, in] itself.
    params = parameters(device, [(3, inputs, outputs), (inputs, outputs)])
    twins = parameters(device, [(outputs, inputs)] * 3 + [(inputs, outputs)])
    grads, options = (
        [torch.randn_like(p) for p in params],
        {"weight_decay": 0, "adjust_lr_fn": adjust_lr_fn},
    )
    stack, matrix = step(Muon(params, **options), grads)
    expected = step(torch.optim.Muon(twins, **options), [*grads[0].mT.contiguous(), grads[1]])
    for actual, torchs in zip([*stack.mT, matrix], expected, strict=True):
        assert (actual - torchs).norm() <= 0.05 * torchs.norm()


@pytest.mark.parametrize("form", ["state_dict", "optimizer"])
def test_a_state_stored_by_release_1_0_resumes_as_it_ran(form):
    stored = torch.load(Path(__file__).parents[1] / "data/muon_1_0.pt", weights_only=False)
    optimizer = stored["optimizer"]
    if form == "state_dict":
        optimizer = Muon([Parameter(param) for param in stored["params"]])
        optimizer.load_state_dict(stored["state_dict"])
    for change, expected in zip(step(optimizer, stored["grads"]), stored["changes"], strict=True):
        assert (change - expected).norm() <= 0.05 * expected.norm()
    assert optimizer.state_dict()["param_groups"][0]["layout"] == "out_in"


@pytest.mark.slow
@pytest.mark.parametrize("use_syrk", [False, True])
@pytest.mark.parametrize("shape", [(3, 136, 264), (3, 264, 136), (2, 100, 101)], ids=str)
def test_it_is_as_accurate_as_torchs(device, shape, use_syrk):
    grad, options = torch.randn(shape, device=device), {"lr": 1, "weight_decay": 0, "momentum": 0}
    (ours,) = step(
        Muon(parameters(device, [shape]), **options, use_syrk=use_syrk, layout="out_in"), [grad]
    )
    twins = parameters(device, [shape[1:]] * shape[0])
    torchs = torch.stack(step(torch.optim.Muon(twins, **options), grad))
    exact = -(max(1, shape[1] / shape[2]) ** 0.5) * torch.stack([exact_update(g) for g in grad])
    assert (ours.cpu() - exact).norm() <= 1.25 * (torchs.cpu() - exact).norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("eps", [1e-7, 0])
def test_an_absent_type_stays_as_it_is(device, dtype, eps):
    (param,) = parameters(device, [(3, 8, 8)], dtype)
    grad = torch.randn_like(param)
    grad[1] = 0
    (change,) = step(Muon([param], lr=0.1, weight_decay=0, eps=eps, use_syrk=True), [grad])
    assert change.isfinite().all()
    assert change.flatten(1).any(1).tolist() == [True, False, True]


def test_odd_parameters(device):
    idle, empty, plain = parameters(device, [(4, 6), (2, 4, 0), (2, 4, 6)])
    transposed = Parameter(plain.detach().mT.contiguous().mT)
    before, optimizer = idle.detach().clone(), Muon([idle, empty, plain, transposed])

    def closure():
        loss = empty.sum() + plain.sin().sum() + transposed.sin().sum()
        loss.backward()
        return loss

    assert optimizer.step(closure).requires_grad
    assert torch.equal(idle, before)
    torch.testing.assert_close(transposed, plain)


def through_state_dict(optimizer):
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    twin = Muon(copy.deepcopy(optimizer.param_groups[0]["params"]))
    twin.load_state_dict(torch.load(file, map_location="cpu"))
    return twin


@pytest.mark.parametrize(
    "duplicate", [through_state_dict, copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))]
)
def test_a_copy_goes_on_alike(device, duplicate):
    params = parameters(device)
    optimizer = Muon(params, lr=0.05, momentum=0.8, use_syrk=True)
    step(optimizer, [torch.randn_like(param) for param in params])
    twin, grads = duplicate(optimizer), [torch.randn_like(param) for param in params]
    assert twin.param_groups[0]["use_syrk"] is True
    torch.testing.assert_close(step(twin, grads), step(optimizer, grads), rtol=0, atol=0)


@pytest.mark.parametrize("kinds", [(Muon, torch.optim.Muon), (torch.optim.Muon, Muon)])
def test_state_moves_between_this_and_torchs(kinds):
    params = parameters("cpu", [(6, 9)])
    first, second = kinds[0](params, momentum=0.7), kinds[1](copy.deepcopy(params))
    step(first, [torch.randn(6, 9)])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    grads = [torch.randn(6, 9)]
    step(first, grads), step(second, grads)
    torch.testing.assert_close(first.state_dict()["state"], second.state_dict()["state"])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lr", -1), ("lr", torch.ones(2)), ("weight_decay", -1), ("momentum", float("nan")),
        ("eps", -1), ("ns_coefficients", (1, 2)), ("ns_steps", 100), ("ns_steps", 2.5),
        ("ns_steps", 2.0), ("adjust_lr_fn", "other"), ("use_syrk", "auto"), ("layout", "in"),
    ],
)  # fmt: skip
def test_a_bad_option_is_refused(name, value):
    with raises(f"Muon: '{name}' must be ", ValueError):
        Muon(parameters("cpu"), **{name: value})


def test_a_refusal_changes_nothing():
    good, bad = parameters("cpu", [(4, 4), (3, 4)])
    optimizer, before = Muon([{"params": good}, {"params": bad}]), good.detach().clone()
    with raises("but one is torch.float32 of shape [4]", ValueError):
        optimizer.add_param_group({"params": parameters("cpu", [(4,)])})
    good.grad, bad.grad = torch.ones(4, 4), torch.ones(3, 4).to_sparse()
    with raises("Muon: gradients must be dense"):
        optimizer.step()
    assert (len(optimizer.param_groups), len(optimizer.state)) == (2, 0)
    bad.grad, optimizer.state[bad]["momentum_buffer"] = torch.ones(3, 4), torch.ones(1, 4)
    with raises("Muon: 'momentum_buffer' must have its parameter's shape [3, 4]"):
        optimizer.step()
    assert torch.equal(good, before)
