import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import loop_relational, loop_typed, raises, random_edges
from torch import Tensor
from torch.testing import assert_close

from pyg_lib.ops import RelationPlan, TypePlan, assemble, relational_matmul, typed_matmul


@pytest.mark.parametrize("num_types", [1, 2, 3, 474, 1024, 1025, 70_000, 3_000_000])
@pytest.mark.parametrize(
    "rows", [0, 1, 33, 4096, 4097, 16_384, 16_385, pytest.param(1_100_000, marks=pytest.mark.slow)]
)
def test_the_sort_is_stable(device, rows, num_types):
    types = (torch.rand(rows, device=device).square() * num_types).long().clamp(max=num_types - 1)
    ptr, order = TypePlan(types, num_types)._tensors
    assert torch.equal(order.long(), types.argsort(stable=True))
    assert torch.equal(ptr.diff().long(), types.bincount(minlength=num_types))
    assert ptr[0] == 0


def test_plans_describe_themselves(anywhere):
    edge_index = torch.tensor([[0, 1, 2, 2], [1, 1, 1, 0]], device=anywhere, dtype=torch.int32)
    edge_type = torch.tensor([2, 0, 2, 2], device=anywhere, dtype=torch.uint8)
    plan = RelationPlan(edge_index, edge_type, 4, size=(3, 2))
    assert (
        repr(plan) == f"RelationPlan(4 edges in 3 pairs, 4 relations, size (3, 2), on {anywhere})"
    )
    assert_close(plan.edges(), (edge_index.long(), edge_type.long()))
    assert repr(TypePlan(edge_type, 5)) == f"TypePlan(4 rows, 5 types, on {anywhere})"


def both(x: Tensor, types: TypePlan, graph: RelationPlan, weight: Tensor) -> Tensor:
    return relational_matmul(typed_matmul(x, types, weight), graph, weight, reduce="mean")


class Problem:
    def __init__(self, device, nodes=12, edges=40):
        self.types = torch.randint(3, (nodes,), device=device)
        self.edges = random_edges(edges, 3, (nodes, nodes), device)
        self.plans = TypePlan(self.types, 3), RelationPlan(*self.edges, 3, size=(nodes, nodes))
        self.x = torch.randn(nodes, 4, device=device, dtype=torch.float64, requires_grad=True)
        self.weight = self.x.new_empty(3, 4, 4).normal_().requires_grad_()

    def solves(self, function, plans=None):
        hidden = loop_typed(self.x, self.types, self.weight)
        expected = loop_relational(hidden, *self.edges, len(self.x), self.weight, reduce="mean")
        out = function(self.x, *(plans or self.plans), self.weight)
        assert_close(out, expected)
        leaves = self.x, self.weight
        assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (out, expected)))


@pytest.mark.parametrize("count", [torch.tensor, np.int64, np.uint8])
def test_counts_of_any_integer_type(device, count):
    problem = Problem(device)
    for size in (count(12), count(12)), torch.tensor([12, 12], device=device):
        graph = RelationPlan(*problem.edges, count(3), size)
        problem.solves(both, (TypePlan(problem.types, count(3)), graph))
    with raises("but 'max_bytes' is 100."):
        assemble(graph, problem.weight, max_bytes=count(100))
    with raises("TypePlan: 'num_types' must be an integer, but it is tensor(3.)", TypeError):
        TypePlan(problem.types, torch.tensor(3.0))


def planning(x, types, edge_index, edge_type, weight):
    graph = RelationPlan(edge_index, edge_type, weight.size(0), (x.size(0), x.size(0)))
    return both(x, TypePlan(types, weight.size(0)), graph, weight)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_plans_made_in_a_trace_follow_its_inputs(device):
    first, other = Problem(device), Problem(device, nodes=17, edges=55)
    traced = torch.jit.trace(planning, (first.x, first.types, *first.edges, first.weight))
    other.solves(traced, (other.types, *other.edges))


@pytest.mark.slow
def test_counts_read_from_tensors_in_compiled_code(device):
    def counting(x, types, edge_index, edge_type, weight):
        graph = RelationPlan(edge_index, edge_type, edge_type.max() + 1, (len(x), len(x)))
        return both(x, TypePlan(types, types.max() + 1), graph, weight)

    torch.compiler.reset()
    problem = Problem(device)
    problem.solves(torch.compile(counting, backend="aot_eager"), (problem.types, *problem.edges))


def test_a_plan_keeps_nothing_of_its_arguments(device):
    problem = Problem(device)
    copies = [tensor.clone() for tensor in (problem.types, *problem.edges)]
    plans = TypePlan(copies[0], 3), RelationPlan(*copies[1:], 3, size=(12, 12))
    for tensor in copies:
        tensor.zero_()
    problem.solves(both, plans)


def test_plans_move_copy_and_pickle(device):
    problem, file = Problem(device), io.BytesIO()
    torch.save([plan.to("cpu") for plan in problem.plans], file)
    file.seek(0)
    problem.solves(both, [plan.to(device) for plan in torch.load(file, weights_only=True)])
    problem.solves(both, pickle.loads(pickle.dumps(problem.plans)))
    problem.solves(both, copy.deepcopy(problem.plans))


def test_plans_pass_through_the_pickler_of_multiprocessing():
    problem = Problem("cpu")
    problem.solves(both, ForkingPickler.loads(ForkingPickler.dumps(problem.plans)))


def test_plans_of_format_1_still_open():
    types, graph = torch.load(Path(__file__).parents[2] / "data" / "plans_format_1.pt")
    ids = torch.tensor([[0, 1, 2, 2, 0], [1, 1, 1, 0, 1], [2, 0, 2, 2, 1]])
    problem = Problem("cpu", nodes=3)
    problem.types, problem.edges = torch.tensor([2, 0, 2]), (ids[:2], ids[2])
    problem.solves(both, (types, graph))
    assert_close(graph.edges(), problem.edges)


def test_plans_open_from_the_legacy_file_format(device):
    problem, file = Problem(device), io.BytesIO()
    torch.save(problem.plans, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    # Torch 2.16 opens this format only with full trust.
    problem.solves(both, torch.load(file, weights_only=torch.__version__ < "2.16"))


def test_a_later_format_is_refused():
    with raises("TypePlan: this pyg_lib reads plans of format 1, but the stored one has format 2"):
        object.__new__(TypePlan).__setstate__({"format": 2})


@pytest.mark.parametrize("state", [[], {}, {"format": 1}, {"format": 1, "tensors": [1, 2]}])
def test_a_state_without_vectors_is_refused(state):
    with pytest.raises((RuntimeError, TypeError), match=r"^TypePlan: "):
        object.__new__(TypePlan).__setstate__(state)


def test_a_plan_from_inference_mode_serves_training(device):
    problem = Problem(device)
    with torch.inference_mode():
        plans = TypePlan(problem.types + 0, 3), RelationPlan(*problem.edges, 3, size=(12, 12))
    problem.solves(both, plans)


@pytest.mark.slow
def test_one_compilation_serves_all_plans(device):
    torch.compiler.reset()
    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    Problem(device, 12, 40).solves(compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        Problem(device, 21, 77).solves(compiled)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_any_plan_of_the_same_sizes(device, strict):
    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return both(*arguments)

    problem, file = Problem(device), io.BytesIO()
    inputs = problem.x, *problem.plans, problem.weight
    program = torch.export.export(Model(), inputs, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    other, one_pair = Problem(device), Problem(device)
    one_pair.edges[0][1], one_pair.edges[1][:] = 5, 2
    one_pair.plans = one_pair.plans[0], RelationPlan(*one_pair.edges, 3, size=(12, 12))
    assert len({each.plans[1].num_pairs for each in (problem, other, one_pair)}) == 3
    for module in program.module(), torch.export.load(file).module():
        for each in problem, other, one_pair:
            each.solves(module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_plans_as_inputs_of_a_script(device):
    Problem(device).solves(torch.jit.script(both))


@pytest.mark.parametrize("value", [-5, 10**6])
def test_a_damaged_plan_raises_on_the_cpu(value):
    problem = Problem("cpu")
    for which, position in [(0, 0), (0, 1), *((1, i) for i in (1, 2, 4, 6, 7, 8, 9, 10))]:
        plans = copy.deepcopy(problem.plans)
        plans[which]._tensors[position][1] = value
        with pytest.raises(RuntimeError, match=r"damaged|must be non-decreasing"):
            problem.solves(both, plans)
