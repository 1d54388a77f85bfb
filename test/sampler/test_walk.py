"""The exact results of `random_walk`."""

import math

import pytest
import torch

from pyg_lib.sampler import random_walk


@pytest.fixture
def path(device):
    """The graph 0→1→2→3, which leaves a walk no choice."""
    return torch.tensor([0, 1, 2, 3, 3], device=device), torch.tensor([1, 2, 3], device=device)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (1e-30, 1e30), (1e308, 5e-324)])
def test_a_walk_stays_at_a_dead_end(path, p, q):
    walks = random_walk(*path, torch.tensor([0, 2, 3]), 3, p, q)
    assert walks.tolist() == [[0, 1, 2, 3], [2, 3, 3, 3], [3, 3, 3, 3]]
    assert walks.is_contiguous()
    assert walks.device == path[0].device


@pytest.mark.parametrize("p", [1, 2])
def test_nothing_to_walk(path, p):
    rowptr, col = path
    assert random_walk(rowptr, col, col[:0], 3, p).shape == (0, 4)
    assert random_walk(rowptr, col, col, 0, p).tolist() == [[1], [2], [3]]
    assert random_walk(rowptr * 0, col[:0], col[:1], 2, p).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_int32_and_strided_graph(path, dtype):
    rowptr, col = (part.int().repeat_interleave(2)[1::2] for part in path)
    walks = random_walk(rowptr, col, col[::2].to(dtype), 1)
    assert (walks.tolist(), walks.dtype) == ([[1, 2], [3, 3]], dtype)


@pytest.mark.parametrize(("p", "q", "ends"), [(1e-300, 1e300, {0}), (1e300, 1e-300, {2, 3})])
def test_extreme_biases_decide_the_step(tensors, p, q, ends):
    graph = tensors([0, 1, 5, 5, 5], [1, 3, 1, 0, 2], [0] * 50)
    assert set(random_walk(*graph, 2, p, q)[:, 2].tolist()) == ends


def test_a_step_between_two_hubs_takes_no_quadratic_time(device):
    # From hub 0 a walk can only reach hub 1, whose one edge to a neighbour of hub 0 is its loop.
    degree = 300_000
    rowptr = torch.tensor([0, degree, 2 * degree, 2 * degree], device=device)
    col = torch.tensor([1, 2], device=device).repeat_interleave(degree)
    col[-7] = 1
    assert random_walk(rowptr, col, rowptr[:1], 2, 1.0, 1e30).tolist() == [[0, 1, 1]]


def test_script(path):
    assert torch.jit.script(random_walk)(*path, path[1][:1], 2).tolist() == [[1, 2, 3]]


def test_shape_function(path):
    arguments = (path[0].int(), path[1].int(), path[1], 2, 1.0, 0.5)
    torch.library.opcheck(torch.ops.pyg.random_walk.default, arguments)


@pytest.mark.slow
def test_compiled_calls_draw_separately():
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def twice(*graph):
        return random_walk(*graph, 8), random_walk(*graph, 8)

    torch.manual_seed(0)
    a, b = twice(torch.tensor([0, 2, 4]), torch.tensor([0, 1, 0, 1]), torch.tensor([0] * 5))
    assert a.shape == b.shape == (5, 9)
    assert not torch.equal(a, b)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [2]}, r"'seed' must hold node ids in \[0, 2\), but it holds 2"),
        ({"col": [5, 0]}, "'col' .* holds 5"),
        ({"rowptr": [0, 1, 3]}, "'rowptr' .* node 1 the edges from 1 to 3"),
        ({"walk_length": -1}, "'walk_length' must not be negative, but it is -1"),
        ({"walk_length": 2**63 - 1}, "'seed' would yield a sample of more than"),
        ({"p": 0.0}, "'p' must be positive and finite, but it is 0.0"),
        ({"q": math.nan}, "'q' .* it is nan"),
    ],
)
def test_bad_input(device, arguments, message):
    arguments = {"rowptr": [0, 1, 2], "col": [1, 0], "seed": [0], "walk_length": 2, **arguments}
    for name in "rowptr", "col", "seed":
        arguments[name] = torch.tensor(arguments[name], device=device)
    with pytest.raises(RuntimeError, match=f"^random_walk: {message}"):
        random_walk(**arguments)


def test_no_seeds_take_no_steps(path):
    assert random_walk(*path, path[0][:0], 2**40).shape == (0, 2**40 + 1)


def test_bad_seeds_on_the_cpu_raise_wherever_the_graph_is(path):
    with pytest.raises(RuntimeError, match=r"^random_walk: 'seed' .* holds 4"):
        random_walk(*path, torch.tensor([4]), 2)
