"""The kernels that only joined attention layers call, against their formulas in float64."""

import pytest
import torch
from oracle import Precision, assert_within

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.heads import Mixture, Relations
from pyg_lib._runtime.dtypes import wide_dtype

pytestmark = pytest.mark.slow
NODES, GROUPS, EDGES = 900, 700, 5000
shapes = pytest.mark.parametrize(("heads", "width"), [(1, 3), (2, 16), (4, 264), (7, 50)])
dtypes = pytest.mark.parametrize("name", ["float32", "bfloat16", "float64"])


def sorted_edges(device):
    """With a hub at each end, and many nodes that have no edge."""
    edges = (torch.rand(2, EDGES) ** 4 * torch.tensor([[NODES], [GROUPS]])).long().to(device)
    edges[0, ::3], edges[1, 1::3] = 500, 1
    return kernels_for(edges).planner.group_by_destination(edges, (NODES, GROUPS), True)[0]


def summed(terms, index, rows):
    return terms.new_zeros(rows, *terms.shape[1:]).index_add_(0, index, terms)


@shapes
@dtypes
@pytest.mark.parametrize("rows", [[0, 500, 0, 1, 399, 0], [25] * 36])
def test_pooling(device, name, heads, width, rows):
    precision, edges = Precision(name), sorted_edges(device)
    parts = [precision.randn(count, width, device=device) for count in rows]
    parts[1] = precision.randn(rows[1], width + 8, device=device)[:, :width]
    parts[4] = parts[4][:1].expand_as(parts[4])
    probes = precision.randn(GROUPS, heads, width, device=device)
    weights = torch.randn(EDGES, heads, device=device, dtype=wide_dtype(precision.dtype))
    kernels, x = kernels_for(weights).attention, torch.cat(parts)[edges.source]
    assert torch.equal(kernels.take_from_parts(parts, edges.source), x)

    x, own = x.double()[:, None], probes.double()[edges.group]
    dots = kernels.pool_dots(parts, edges.source, probes, edges.group)
    assert_within(dots, (x * own).sum(2), precision.tolerance)
    pooled = kernels.pool(parts, edges.source, edges.group_ptr, weights)
    precision.assert_close(pooled, summed(weights[..., None] * x, edges.group, GROUPS))

    mixed = summed((weights[..., None] * own).sum(1), edges.source, NODES)
    first, by_source = Mixture(weights, probes, edges.group), edges[4:6]
    second = Mixture(2 * weights, probes.flip(0), GROUPS - 1 - edges.group)
    precision.assert_close(kernels.unpool([first], *by_source, None), mixed)
    onto = precision.randn(NODES, width, device=device)
    expected = onto + 3 * mixed
    kernels.unpool([first, second], *by_source, onto)
    precision.assert_close(onto, expected)


@shapes
@dtypes
def test_leaky_scores_take_an_att_for_each_relation(device, name, heads, width):
    precision, edges = Precision(name), sorted_edges(device)
    of_queries = torch.arange(GROUPS, dtype=torch.int32, device=device) % 3
    of_keys = torch.arange(3 * NODES, dtype=torch.int32, device=device) % 3
    edge_index = torch.stack([3 * edges.source + of_queries[edges.group], edges.group])
    kernels, relations = kernels_for(of_keys), Relations(of_keys, of_queries)
    edges = kernels.planner.group_by_destination(edge_index, (3 * NODES, GROUPS), True)[0]
    key, query = (precision.randn(len(each), heads, width, device=device) for each in relations)
    att = torch.randn(3, heads, width, device=device, dtype=wide_dtype(precision.dtype))
    grad = torch.randn(EDGES, heads, device=device, dtype=att.dtype)

    leaves = [each.double().clone().requires_grad_() for each in (key, query, att[of_queries])]
    inner = leaves[0][edges.source] + leaves[1][edges.group]
    scores = (leaves[2][edges.group] * torch.nn.functional.leaky_relu(inner, 0.2)).sum(2)
    operands = key, query, edges, att, 0.2
    assert_within(kernels.attention.leaky_scores(*operands, relations), scores, precision.tolerance)
    found = kernels.attention.leaky_gradients(grad, *operands, None, relations)
    for actual, expected in zip(found, torch.autograd.grad(scores, leaves, grad), strict=True):
        assert_within(actual.flatten(1), expected.flatten(1), precision.tolerance)
