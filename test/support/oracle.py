"""The typed products as loops in float64, and how closely each arithmetic must match them."""

import itertools
import re
from contextlib import contextmanager

import pytest
import torch

import pyg_lib

# Norm-wise relative errors. A 16-bit result is rounded once, so the bound is its unit roundoff.
# TF32 rounds both operands to 11 bits. 2e-6 is the documented bound for float32.
TOLERANCES = {
    "float64": 1e-14,
    "float32": 2e-6,
    "fma": 2e-6,
    "tf32": 2**-11,
    "float16": 2**-11,
    "bfloat16": 2**-8,
}


class Precision:
    def __init__(self, name):
        self.name = name
        self.dtype = getattr(torch, name, torch.float32)
        self.tolerance = TOLERANCES[name]

    @contextmanager
    def active(self):
        matmul = torch.backends.cuda.matmul
        before = matmul.fp32_precision
        matmul.fp32_precision = "tf32" if self.name == "tf32" else "ieee"
        try:
            with pyg_lib.config.override(fp32="fma" if self.name == "fma" else "3xtf32"):
                yield self
        finally:
            matmul.fp32_precision = before

    def randn(self, *shape, device):
        return torch.randn(shape, device=device).to(self.dtype)

    def assert_close(self, actual, expected, scale=None):
        assert actual.dtype == self.dtype
        assert_within(actual, expected, self.tolerance, scale)


def assert_within(actual, expected, tolerance, scale=None):
    """Bounds the relative error of the whole, and of each row: one bad row hides in a large norm.

    `scale` replaces the norm of `expected` where its few entries may have cancelled.
    """
    assert actual.shape == expected.shape
    if expected.numel() == 0:
        return
    width = expected.shape[-1] if expected.dim() > 1 else 1
    actual, expected = (t.detach().double().reshape(-1, width) for t in (actual, expected))
    errors, norms = (actual - expected).norm(dim=1), expected.norm(dim=1)
    whole = norms.norm() if scale is None else scale
    assert errors.norm() <= tolerance * whole

    # A row's error follows its terms. Their sum is seldom much smaller unless the row is short.
    usual = whole / len(norms) ** 0.5
    if width < 16:
        usual = 8 * usual
    elif scale is None and norms.any():
        usual = norms[norms > 0].median()
    bad = (errors > tolerance * (3 * norms + usual)).nonzero().flatten()
    assert len(bad) == 0, f"rows {bad} of norms {norms[bad]} are off by {errors[bad]}"


def offsets(sizes, device="cpu", dtype=torch.int64):
    return torch.tensor([0, *itertools.accumulate(sizes)], device=device, dtype=dtype)


def loop_matmul(x, ptr, weight, bias=None):
    parts = [x.new_zeros(0, weight.size(2))]
    biases = [0] * len(weight) if bias is None else bias.unbind()
    for rows, matrix, row in zip(
        x.split(ptr.diff().tolist()), weight.unbind(), biases, strict=True
    ):
        parts.append(rows @ matrix + row)
    return torch.cat(parts)


def loop_outer(a, ptr, b):
    sizes = ptr.diff().tolist()
    return torch.stack([x.T @ y for x, y in zip(a.split(sizes), b.split(sizes), strict=True)])


def doubles(*tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


def poison_allocator(device):
    """Leaves NaN in the blocks that the next allocations will get."""
    blocks = [torch.full((1 << n,), torch.nan, device=device) for n in range(4, 21) for _ in "ab"]
    del blocks


def shuffled_types(sizes, device="cpu"):
    types = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    return types[torch.randperm(len(types))].to(device)


def loop_typed(x, types, weight, bias=None):
    order = types.argsort(stable=True)
    ptr = offsets(types.bincount(minlength=len(weight)).tolist())
    return loop_matmul(x[order], ptr, weight, bias)[order.argsort()]


def random_edges(edges, relations, size, device="cpu"):
    """`edge_index` and `edge_type`."""
    *ends, types = (torch.randint(max(n, 1), (edges,), device=device) for n in (*size, relations))
    return torch.stack(ends), types


def loop_relational(x, edge_index, edge_type, num_dst, weight, edge_weight=None, reduce="sum"):
    """One product for each edge."""
    source, destination = edge_index
    messages = loop_typed(x[source], edge_type, weight)
    if edge_weight is not None:
        messages = messages * edge_weight[:, None]
    if reduce == "mean":
        pairs = edge_type.to(destination) * num_dst + destination
        _, pair, counts = pairs.unique(return_inverse=True, return_counts=True)
        messages = messages / counts[pair, None].to(messages)
    return messages.new_zeros(num_dst, weight.size(2)).index_add(0, destination, messages)


def loop_scores(src, dst, edge_index, relation=None, edge_type=None):
    """With rows for each edge."""
    source, destination = edge_index.to(src.device).long()
    factors = 1 if relation is None else relation[edge_type.to(source)]
    return (src[source] * factors * dst[destination]).sum(1)


def loop_rivals(src, dst, source, relation, edge_type, exclude, exclude_type):
    """For each query, the scores of all destinations, and the set of those that are excluded."""

    def types(ids, count):
        return [0] * count if ids is None else ids.tolist()

    known = [] if exclude is None else exclude.T.tolist()
    known = list(zip(known, types(exclude_type, len(known)), strict=True))
    for node, kind in zip(source.tolist(), types(edge_type, len(source)), strict=True):
        query = src[node].double() * (1 if relation is None else relation[kind])
        yield (query * dst).sum(1).tolist(), {d for (s, d), t in known if (s, t) == (node, kind)}


def loop_ranks(src, dst, edge_index, relation=None, edge_type=None, exclude=None, types=None):
    queries, ranks = loop_rivals(src, dst, edge_index[0], relation, edge_type, exclude, types), []
    for own, (scores, excluded) in zip(edge_index[1].tolist(), queries, strict=True):
        rivals = [score for d, score in enumerate(scores) if d != own and d not in excluded]
        ranks.append(1 + sum(0.5 if s == scores[own] else not s < scores[own] for s in rivals))
    return torch.tensor(ranks, dtype=torch.float64)


def loop_top(src, dst, source, k, relation=None, edge_type=None, exclude=None, types=None):
    best, found = [], []
    for scores, excluded in loop_rivals(src, dst, source, relation, edge_type, exclude, types):
        ranked = sorted(
            (-s, d) for d, s in enumerate(scores) if s > -torch.inf and d not in excluded
        )
        for score, node in (ranked + [(torch.inf, -1)] * k)[:k]:
            best.append(-score)
            found.append(node)
    results = torch.tensor(best, dtype=torch.float64), torch.tensor(found, dtype=torch.int64)
    return tuple(result.view(len(source), k) for result in results)


def loop_attention(query, key, value, edge_index, score="dot", scale=None, **rest):
    """With rows for each edge. Returns the weights too."""
    source, destination = edge_index.to(query.device)
    q, k = query[destination], key[source] + rest.get("edge_key", 0)
    if score == "dot":
        scores = (q * k).sum(2)
        scale = max(key.shape[2], 1) ** -0.5 if scale is None else scale
    else:
        scores = torch.nn.functional.leaky_relu(q + k, rest.get("negative_slope", 0.2))
        scores = scores if score == "additive" else (scores * rest["att"]).sum(2)
    scores = scores * (1 if scale is None else scale) + rest.get("edge_score", 0)

    group, groups = destination, len(query)
    if "edge_type" in rest:
        group, groups = destination * 100 + rest["edge_type"].to(group) % 100, groups * 100
    zeros, index = scores.new_zeros(groups, scores.shape[1]), group[:, None].expand_as(scores)
    tops = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    terms = (scores - tops.nan_to_num()[group]).exp()
    sums = zeros.index_add(0, group, terms)
    weights = terms / sums.where(sums > 0, 1)[group]
    used = weights * rest.get("edge_weight", 1)
    messages = used[..., None] * (value[source] + rest.get("edge_value", 0))
    out = messages.new_zeros(len(query), *value.shape[1:]).index_add(0, destination, messages)
    return out, weights


def with_gradients(function, leaves, grad):
    out = function(*leaves)
    grads = torch.autograd.grad(out, leaves, grad.to(out.dtype), materialize_grads=True)
    return out.detach(), *grads


def raises(message, kind=RuntimeError):
    return pytest.raises(kind, match=re.escape(message))


@contextmanager
def using_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
