"""Attention and aggregation on any graph, in any layout, and with bad ids or damaged plans."""

import io

import pytest
import torch
from agreement import assert_agrees
from hypothesis import given
from hypothesis import strategies as st
from oracle import loop_attention
from strategies import (
    INTEGERS,
    are_ids,
    corrupted,
    damaged,
    indices,
    laid_out,
    on_reference,
    sizes,
    tensors,
    unless_refused,
)
from torch.testing import assert_close

from pyg_lib.ops import EdgePlan, graph_attention

pytestmark = pytest.mark.slow

pyg = torch.ops.pyg

integers = st.sampled_from(INTEGERS)
scores = st.sampled_from(["dot", "additive", "gatv2"])
widths = sizes(4) | st.sampled_from([8, 17, 32])


class Graph:
    def __init__(self, data, device):
        self.data, self.device = data, device
        self.size = data.draw(st.tuples(sizes(7), sizes(7)))
        self.edges = data.draw(sizes(12) | st.just(70)) if min(self.size) else 0
        ends = [data.draw(indices((self.edges,), count, integers, device)) for count in self.size]
        self.edge_index = data.draw(laid_out(torch.stack(ends), device))

    def new(self, *shape, whole=False):
        return self.data.draw(tensors(shape, torch.float64, self.device, whole))

    def operands(self, score):
        heads, key, value = self.data.draw(st.tuples(sizes(3, least=1), widths, widths))
        keys, values = (heads,) if score == "additive" else (heads, key), (heads, value)
        sources, destinations = self.size
        shapes = {"query": (destinations, *keys), "key": (sources, *keys)}
        shapes |= {"value": (sources, *values)} | ({"att": keys} if score == "gatv2" else {})
        per_edge = {"edge_key": keys, "edge_value": values}
        per_edge |= {"edge_score": (heads,), "edge_weight": (heads,)}
        for name in self.data.draw(st.lists(st.sampled_from(list(per_edge)), unique=True)):
            shapes[name] = (self.edges, *per_edge[name])
        return {name: self.new(*shape) for name, shape in shapes.items()}


def looped(operands, edge_index, score, **options):
    return loop_attention(**operands, edge_index=edge_index.long(), score=score, **options)[0]


def loop_aggregate(x, edge_index, edge_weight, num_dst, reduce):
    source, destination = edge_index.to(x.device).long()
    messages = x[source] if edge_weight is None else x[source] * edge_weight[:, None]
    index, name = destination[:, None].expand_as(messages), {"max": "amax", "min": "amin"}
    zeros = x.new_zeros(num_dst, x.shape[1])
    return zeros.scatter_reduce(0, index, messages, name.get(reduce, reduce), include_self=False)


@given(st.data(), scores, st.booleans(), st.booleans())
def test_attention(anywhere, data, score, is_planned, is_typed):
    graph = Graph(data, anywhere)
    operands = graph.operands(score)
    edges = EdgePlan(graph.edge_index, graph.size) if is_planned else graph.edge_index
    options = {"scale": data.draw(st.sampled_from([None, 0.5, -2]))}
    if is_typed:
        options["edge_type"] = data.draw(indices((graph.edges,), 3, integers, anywhere))

    def named(values):
        return dict(zip(operands, values, strict=True))

    assert_agrees(
        data,
        lambda *values: graph_attention(**named(values), graph=edges, score=score, **options),
        lambda *values: looped(named(values), graph.edge_index, score, **options),
        list(operands.values()),
        scale=1000,  # A softmax multiplies the error of its scores, and its gradient cancels.
    )


@given(st.data(), st.sampled_from(["sum", "mean", "max", "min"]), st.booleans())
def test_aggregation(anywhere, data, reduce, is_weighted):
    """Whole numbers tie often, and equal extremes share their gradient."""
    graph = Graph(data, anywhere)
    x = graph.new(graph.size[0], data.draw(widths), whole=True)
    edge_weight = graph.new(graph.edges, whole=True) if is_weighted else None
    rest = graph.size[1], reduce
    assert_agrees(
        data,
        lambda x, factors: pyg._aggregate("SAGEConv", x, graph.edge_index, factors, *rest),
        lambda x, factors: loop_aggregate(x, graph.edge_index, factors, *rest),
        [x, edge_weight],
        scale=100,
    )


@given(st.data(), scores)
def test_corrupted_edges(anywhere, data, score):
    graph = Graph(data, anywhere)
    operands, x = graph.operands(score), graph.new(graph.size[0], 3)
    edge_index = data.draw(corrupted(graph.edge_index, min(graph.size)))

    def attend(edges):
        return graph_attention(**operands, graph=edges, score=score)

    for op in lambda: attend(edge_index), lambda: attend(EdgePlan(edge_index, graph.size)):
        if (out := unless_refused(["graph_attention", "EdgePlan"], op)) is not None:
            assert all(map(are_ids, edge_index, graph.size))
            assert_close(out, looped(operands, edge_index, score))
    arguments = x, edge_index, None, graph.size[1], "max"
    if (out := unless_refused("SAGEConv", pyg._aggregate, "SAGEConv", *arguments)) is not None:
        assert all(map(are_ids, edge_index, graph.size))
        assert_close(out, loop_aggregate(*arguments))


@given(st.data(), scores)
def test_operands_that_may_not_fit(anywhere, data, score):
    graph = Graph(data, anywhere)
    operands = graph.operands(score)
    name = data.draw(st.sampled_from(list(operands)))
    operands[name] = graph.new(*data.draw(st.lists(sizes(7), max_size=4)))
    options = {"graph": graph.edge_index, "score": score}
    if (
        out := unless_refused("graph_attention", graph_attention, **operands, **options)
    ) is not None:
        assert_close(out, looped(operands, graph.edge_index, score))


@given(st.data(), scores)
def test_damaged_edge_plans(anywhere, data, score):
    """Damage may leave the plan of another graph. The result must then be that graph's."""
    graph = Graph(data, anywhere)
    operands, file = graph.operands(score), io.BytesIO()
    vectors = data.draw(damaged(EdgePlan(graph.edge_index, graph.size)._tensors))
    torch.save(EdgePlan._of(vectors), file)

    def reloaded():
        file.seek(0)
        return graph_attention(**operands, graph=torch.load(file), score=score)

    def registered():
        names = "query key value att edge_key edge_value edge_score edge_weight edge_type"
        given = map(operands.get, names.split())
        return pyg._attention("graph_attention", vectors, score, None, 0.2, 0, False, *given)[0]

    for op in reloaded, registered:
        if (out := unless_refused(["graph_attention", "EdgePlan"], op)) is not None:
            order, _, source, destination = (vector.long() for vector in vectors[:4])
            edge_index = torch.stack([source, destination])[:, order.argsort()]
            assert_close(out, looped(operands, edge_index, score))


@given(st.data())
def test_damaged_vectors_in_the_steps(anywhere, data):
    graph = Graph(data, anywhere)
    key, query = (graph.new(rows, 2, 3) for rows in graph.size)
    numbers, att = graph.new(graph.edges, 2), graph.new(2, 3)
    whole = pyg._sort_edges("graph_attention", graph.edge_index, *graph.size)
    vectors = data.draw(damaged(whole, keep_count=True))
    for op, *arguments in [
        (pyg._dot_heads, key, query, *vectors),
        (pyg._sum_heads, numbers, key, *vectors),
        (pyg._sum_heads_by_source, numbers, query, *vectors),
        (pyg._dot_rows, key[:, 0], query, *vectors),
        (pyg._sum_rows, numbers, key[:, 0], *vectors),
        (pyg._sum_rows_by_source, numbers, query, *vectors),
        (pyg._leaky_scores, key, query, att, *vectors, 0.2),
        (pyg._leaky_gradients, numbers, key, query, att, *vectors, 0.2),
    ]:
        names = ["graph_attention", "relational_matmul"]
        if (result := unless_refused(names, op, *arguments)) is not None:
            assert_close(result, on_reference(op, *arguments))
