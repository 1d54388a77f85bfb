"""What `typed_matmul`, `relational_matmul` and their plans refuse."""

import pytest
import torch
from oracle import raises

import pyg_lib
from pyg_lib.ops import RelationPlan, TypePlan, relational_matmul, typed_matmul

EDGE_INDEX, TYPES = torch.tensor([[0, 1, 2], [1, 1, 0]]), torch.tensor([1, 0, 1])
GRAPH = {"edge_index": EDGE_INDEX, "edge_type": TYPES, "num_relations": 2, "size": (3, 2)}
X, WEIGHT = torch.ones(3, 4), torch.ones(2, 4, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[0]}, "'x' must have shape [rows, in], but it has shape [4]"),
        ({"x": X.bool()}, "'x' must be float16, bfloat16, float32 or float64, or an integer"),
        ({"weight": WEIGHT[0]}, "'weight' must have shape [types, in, out], but it has shape"),
        ({"weight": WEIGHT.mT}, "'weight' must have shape [types, in, out] with in = 4, but"),
        ({"weight": WEIGHT.double()}, "'weight' must have the dtype and device of 'x'"),
        ({"bias": torch.ones(2, 4)}, "'bias' must have shape [types, out] with out = 5, but"),
        ({"bias": torch.ones(2, 5).half()}, "'bias' must have the dtype and device of 'x'"),
        ({"types": TYPES[:2]}, "'types' must be for 3 rows, but it is for 2"),
        ({"types": TYPES.float()}, "'types' must hold integers, but it is torch.float32"),
        ({"types": TYPES[None]}, "'types' must have shape [rows], but it has shape [1, 3]"),
        ({"types": TYPES.to("meta")}, "'types' must be on the CPU or with 'x' on cpu"),
        ({"types": TypePlan(TYPES, 3)}, "'weight' must have shape [types, in, out] with types = 3"),
        ({"types": TypePlan(TYPES, 2).to("meta")}, "'types' must be with 'x' on cpu, but it is on"),
    ],
)
def test_typed_matmul_refuses(change, message):
    with raises(f"typed_matmul: {message}"):
        typed_matmul(**{"x": X, "types": TYPES, "weight": WEIGHT} | change)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("bad", [-1, 2, 2**32, -(2**63)])
def test_a_type_out_of_range(anywhere, bad, on_host):
    types = torch.tensor([0, bad, 1], device="cpu" if on_host else anywhere)
    message = f"'types' must lie in [0, 2), but types[1] is {bad}"
    with pyg_lib.config.override(debug=not on_host):
        with raises(f"typed_matmul: {message}"):
            typed_matmul(X.to(anywhere), types, WEIGHT.to(anywhere))
        with raises(f"TypePlan: {message}"):
            TypePlan(types, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": EDGE_INDEX.T}, "'edge_index' must have shape [2, edges], but it has shape"),
        ({"edge_index": EDGE_INDEX.float()}, "'edge_index' must hold integers"),
        ({"edge_type": TYPES[:2]}, "'edge_type' must have one entry for each column"),
        ({"num_relations": -1}, "'num_relations' must lie in [0, 2**31 - 1), but it is -1"),
        ({"size": (2**31, 2)}, "'size[0]' must lie in [0, 2**31 - 1), but it is 2147483648"),
        ({"num_relations": 1}, "'edge_type' must lie in [0, 1), but edge_type[0] is 1"),
        ({"num_relations": 0}, "'edge_type' must lie in [0, 0), but edge_type[0] is 1"),
        ({"size": (2, 2)}, "'edge_index[0]' must lie in [0, 2), but edge_index[0][2] is 2"),
        ({"size": (3, 1)}, "'edge_index[1]' must lie in [0, 1), but edge_index[1][0] is 1"),
        ({"edge_type": -TYPES}, "'edge_type' must lie in [0, 2), but edge_type[0] is -1"),
        ({"edge_type": TYPES << 32}, "'edge_type' must lie in [0, 2), but edge_type[0] is 42949"),
    ],
)
def test_a_relation_plan_refuses(anywhere, change, message):
    arguments = GRAPH | change
    arguments |= {name: arguments[name].to(anywhere) for name in ("edge_index", "edge_type")}
    with raises(f"RelationPlan: {message}"):
        RelationPlan(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:2]}, "'x' must have shape [sources, in] with sources = 3, but it has shape [2"),
        ({"x": X.long()}, "'x' must be float16, bfloat16, float32 or float64, but it is"),
        ({"weight": WEIGHT[:1]}, "'weight' must have shape [relations, in, out] with relations"),
        ({"weight": WEIGHT.mT}, "'weight' must have shape [relations, in, out] with in = 4"),
        ({"weight": torch.ones(2, 3, 2, 2)}, "'x' must have shape [sources, in] with in = 6"),
        ({"weight": WEIGHT.double()}, "'weight' must have the dtype and device of 'x'"),
        ({"weight": torch.ones(2, 2, 2, 2).half()}, "'weight' must have the dtype and device of"),
        ({"x": TYPES, "weight": WEIGHT.long()}, "'weight' must be float16, bfloat16, float32 or"),
        ({"x": TYPES * 4}, "'x' must lie in [0, 4), but x[0] is 4"),
        ({"edge_weight": torch.ones(4)}, "'edge_weight' must have shape [edges] with edges = 3"),
        ({"edge_weight": torch.ones(3).half()}, "'edge_weight' must have the dtype and device of"),
        ({"plan": RelationPlan(**GRAPH).to("meta")}, "'plan' must be with 'x' on cpu, but it is"),
    ],
)
def test_relational_matmul_refuses(change, message):
    with raises(f"relational_matmul: {message}"):
        relational_matmul(**{"x": X, "plan": RelationPlan(**GRAPH), "weight": WEIGHT} | change)


def test_arguments_of_the_wrong_kind():
    with raises("typed_matmul: 'types' must be a tensor, but it is [1, 0, 1]", TypeError):
        typed_matmul(X, TYPES.tolist(), WEIGHT)
    with raises("TypePlan: 'num_types' must be an integer, but it is 2.0", TypeError):
        TypePlan(TYPES, 2.0)
    with raises("RelationPlan: 'size' must be a pair (num_src, num_dst), but it is 3", TypeError):
        RelationPlan(**GRAPH | {"size": 3})
    with raises("relational_matmul: 'plan' must be a RelationPlan, but it is a", TypeError):
        relational_matmul(X, EDGE_INDEX, WEIGHT)
    with raises("relational_matmul: 'reduce' must be one of ('sum', 'mean', 'max',", ValueError):
        relational_matmul(X, RelationPlan(**GRAPH), WEIGHT, reduce="mul")


@pytest.mark.parametrize("changed", [WEIGHT.half(), WEIGHT[:1], WEIGHT.mT])
@pytest.mark.parametrize("op", [typed_matmul, relational_matmul])
def test_a_weight_that_changed_after_forward(device, op, changed):
    x, weight = (tensor.to(device, copy=True).requires_grad_() for tensor in (X, WEIGHT))
    structure = TYPES if op is typed_matmul else RelationPlan(**GRAPH)
    out = op(x, structure.to(device), weight)
    weight.data = changed.to(device)
    with raises(f"{op.__name__}: "):
        out.sum().backward()
