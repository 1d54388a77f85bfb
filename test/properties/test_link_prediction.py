"""Scores and rankings of any links, in any layout, and with bad ids."""

import math

import pytest
import torch
from agreement import assert_agrees
from hypothesis import given
from hypothesis import strategies as st
from oracle import loop_ranks, loop_scores, loop_top
from strategies import (
    INTEGERS,
    are_ids,
    corrupted,
    floats,
    indices,
    laid_out,
    sizes,
    tensors,
    unless_refused,
)
from torch.testing import assert_close

from pyg_lib.ops import link_ranks, link_scores, top_links

pytestmark = pytest.mark.slow

integers = st.sampled_from(INTEGERS)


class Model:
    """Its embeddings are small whole numbers, so scores are exact and often tie."""

    def __init__(self, data, device, dtype=torch.float64):
        self.data, self.device = data, device
        self.counts = data.draw(st.tuples(sizes(5), sizes(7), sizes(3)))
        self.width = data.draw(sizes(4) | st.sampled_from([8, 17, 32]))
        self.src, self.dst, relation = (
            data.draw(tensors((rows, self.width), dtype, device, whole=True))
            for rows in self.counts
        )
        self.relation = relation if data.draw(st.booleans()) else None

    def edges(self):
        count = self.data.draw(sizes(12) | st.just(70)) if min(self.counts) else 0
        *ends, types = (
            self.data.draw(indices((count,), rows, integers, self.device)) for rows in self.counts
        )
        edge_index = self.data.draw(laid_out(torch.stack(ends), self.device))
        return edge_index, None if self.relation is None else types


@given(st.data(), floats)
def test_scores(anywhere, data, dtype):
    model = Model(data, anywhere, dtype)
    edge_index, edge_type = model.edges()
    assert_agrees(
        data,
        lambda src, dst, relation: link_scores(src, dst, edge_index, relation, edge_type),
        lambda src, dst, relation: loop_scores(src, dst, edge_index, relation, edge_type),
        [model.src, model.dst, model.relation],
        scale=3 * math.sqrt(edge_index.shape[1] * model.width),
    )


@given(st.data(), floats, sizes(9), st.sampled_from([None, torch.nan, torch.inf, -torch.inf]))
def test_rankings(anywhere, data, dtype, k, special):
    model = Model(data, anywhere, dtype)
    if special is not None:
        model.dst[data.draw(sizes(6)) :: 3, :1] = special
    edge_index, edge_type = model.edges()
    rest = model.relation, edge_type, *(model.edges() if data.draw(st.booleans()) else ())
    arguments = model.src, model.dst, edge_index, *rest
    assert_close(link_ranks(*arguments).cpu(), loop_ranks(*arguments))
    arguments = model.src, model.dst, edge_index[0], k, *rest
    best, found = top_links(*arguments)
    assert_close((best.cpu().double(), found.cpu()), loop_top(*arguments))


@given(st.data(), st.sampled_from(range(4)))
def test_corrupted_ids(anywhere, data, position):
    model = Model(data, anywhere)
    ids = [*model.edges(), *model.edges()]
    if ids[position] is not None:
        ids[position] = data.draw(corrupted(ids[position], min(model.counts)))
    arguments = model.src, model.dst, ids[0], model.relation, *ids[1:]
    for op, loop, count in (link_scores, loop_scores, 5), (link_ranks, loop_ranks, 7):
        if (result := unless_refused(op.__name__, op, *arguments[:count])) is not None:
            assert all(map(are_ids, ids[0], model.counts))
            assert_close(result.cpu(), loop(*arguments[:count]).cpu())


@given(st.data(), st.sampled_from(range(3)))
def test_corrupted_ids_in_the_steps(anywhere, data, position):
    a, b, c = data.draw(tensors((3, 4, 2), torch.float32, anywhere, whole=True))
    ids = list(data.draw(indices((3, 6), 4, st.just(torch.int32), anywhere)))
    ids[position] = data.draw(corrupted(ids[position], 4))
    dots = unless_refused("_triple_dots", torch.ops.pyg._triple_dots, a, b, c, *ids)
    sums = unless_refused("_triple_sums", torch.ops.pyg._triple_sums, None, a, b, *ids, 4)
    assert (dots is None) == (sums is None)
    if dots is not None:
        assert all(are_ids(each, 4) for each in ids)
        assert_close(dots, loop_scores(a, b, torch.stack(ids[:2]), c, ids[2]))
        assert_close(dots.sum(), (sums * c).sum())
