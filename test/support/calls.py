"""One call that reaches each native kernel. Each gives the same bits every time.

As a script it makes them at several sizes, for `compute-sanitizer`: see docs/contributing.md.
"""

import sys
from functools import partial

import torch
from oracle import Precision, offsets, random_edges, shuffled_types

import pyg_lib
from pyg_lib import ops, sampler


def with_gradients(function, *leaves):
    def call():
        inputs = [leaf.detach().requires_grad_() for leaf in leaves]
        out = function(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, out.detach())

    return call


def products(device, rows, width, dtype):
    def randn(*shape):
        return (torch.randn(shape, device=device) / 16).to(dtype)

    sizes = [rows // 8, 0, 1, rows - rows // 8 - 1]
    ptr, types = offsets(sizes, device), shuffled_types(sizes, device)
    x, weight, bias = randn(rows, width), randn(4, width, width), randn(4, width)
    edges, edge_weight = random_edges(2 * rows, 4, (rows, rows), device), randn(2 * rows)
    small = ops.RelationPlan(*random_edges(40, 4, (9, 9), device), 4, (9, 9))

    def relational(x, weight, edge_weight):
        plan = ops.RelationPlan(*edges, 4, (rows, rows))
        return ops.relational_matmul(x, plan, weight, edge_weight, "mean")

    def grouped(x, weight, bias):
        return torch.cat(ops.grouped_matmul(x.split(sizes), weight.unbind(), bias.unbind()))

    return {
        "segment_matmul": with_gradients(
            lambda x, w, b: ops.segment_matmul(x, ptr, w, b), x, weight, bias
        ),
        "typed_matmul": with_gradients(
            lambda x, w, b: ops.typed_matmul(x, types, w, b), x, weight, bias
        ),
        "grouped_matmul": with_gradients(grouped, x, weight, bias),
        "relational_matmul": with_gradients(relational, x, weight, edge_weight),
        "diagonals": with_gradients(relational, x, bias[..., None, None], edge_weight),
        "blocks": with_gradients(relational, x.repeat(1, 3), randn(4, width, 3, 3), edge_weight),
        "segment_syrk": lambda: [ops.segment_syrk(x, ptr)],
        "batched_syrk": lambda: [ops.batched_syrk(weight.mT, ops.batched_syrk(weight), 2, 3, 4)],
        "assemble": lambda: [ops.assemble(small, weight.float(), reduce="mean").values()],
    }


def reductions(device, rows, width, dtype):
    x = torch.randn(rows, width, device=device).to(dtype)
    index = (torch.rand(rows, device=device) ** 4 * (size := rows // 4)).long().clamp(max=size - 1)
    ordered, ptr = index.sort()[0], offsets(index.bincount(minlength=size).tolist(), device)
    return {
        "segment_mean_csr": with_gradients(lambda x: ops.segment_mean_csr(x, ptr), x),
        "segment_max_csr": lambda: ops.segment_max_csr(x, ptr),
        "softmax_csr": with_gradients(lambda x: ops.softmax_csr(x, ptr), x),
        "segment_sum_coo": lambda: [ops.segment_sum_coo(x, ordered, dim_size=size)],
        "scatter_min": lambda: ops.scatter_min(x, index, 0, dim_size=size),
        "index_sort": lambda: ops.index_sort(index),
    }


def attention(device, rows, width, dtype):
    """A fifth of the edges go into one node, and as many leave another."""
    edges = (torch.rand(2, 4 * rows, device=device) ** 4 * rows).long()
    edges[0, ::5], edges[1, 1::5] = 0, 1
    heads = 1 if width % 2 else 2
    x = torch.randn(rows, heads, width // heads, device=device).to(dtype)

    def attend(score, query, key, value, att=None):
        return ops.graph_attention(query, key, value, edges, score, att=att)

    return {
        "dot attention": with_gradients(partial(attend, "dot"), x, x, x),
        "gatv2 attention": with_gradients(partial(attend, "gatv2"), x, x, x, x[0]),
        "additive attention": with_gradients(partial(attend, "additive"), x[..., 0], x[..., 0], x),
    }


def links(device, rows, width, dtype):
    ids = (torch.rand(3, 4 * rows, device=device) ** 4 * rows).long()
    x, edges, types = torch.randn(rows, width, device=device).to(dtype) / 8, ids[:2], ids[2] % 4
    return {
        "pair scores": with_gradients(lambda x: ops.link_scores(x, x, edges), x),
        "triple scores": with_gradients(
            lambda x, relation: ops.link_scores(x, x, edges, relation, types), x, x[:4]
        ),
    }


def points(device, rows, width, dtype):
    cloud = torch.rand(rows, min(width, 20), device=device).to(dtype)
    ptr = offsets([1, 0, rows // 3, rows - rows // 3 - 1], device)
    axes = torch.tensor([3], device=device), torch.ones(1, dtype=torch.uint8, device=device)
    return {
        "knn": lambda: [ops.knn(cloud, cloud, 5, ptr, ptr)],
        "radius": lambda: [ops.radius(cloud, cloud, 1.0, ptr, ptr, 4)],
        "fps": lambda: [ops.fps(cloud, ptr, 8 / rows, random_start=False)],
        "spline_basis": lambda: ops.spline_basis(cloud[:, :1], *axes),
    }


def graphs(device, rows):
    # Each node has one edge, to its partner, so chance has no choice.
    rowptr = torch.arange(rows // 2 * 2 + 1, device=device)
    col, seeds = rowptr[:-1] ^ 1, rowptr[: rows // 2]
    return {
        "graclus_cluster": lambda: [ops.graclus_cluster(rowptr, col, col.float())],
        "random_walk": lambda: [sampler.random_walk(rowptr, col, seeds, 3, 0.5, 2.0)],
        "neighbor_sample": lambda: sampler.neighbor_sample(rowptr, col, seeds, [1, 1])[:4],
        "subgraph": lambda: sampler.subgraph(rowptr, col, seeds),
    }


def every_call(device, rows, width, dtype=torch.float32):
    """By name, functions without arguments that return tensors."""
    shape = device, rows, width, dtype
    calls = products(*shape) | reductions(*shape) | attention(*shape)
    return calls | links(*shape) | points(*shape) | graphs(device, rows)


def same(results, expected):
    return all(torch.equal(a, b) for a, b in zip(results, expected, strict=True))


def main(backend, *precisions):
    pyg_lib.config.backend = backend
    for name in precisions:
        with Precision(name).active() as precision:
            sizes = [(every_call, 700, width) for width in (3, 64, 100, 128)]
            # These reach the products' kernels for spans, and their wider tiles.
            for family, rows, width in *sizes, *((products, 700, w) for w in (75, 190, 256, 384)):
                for op, call in family("cuda", rows, width, precision.dtype).items():
                    assert all(result.isfinite().all() for result in call()), (op, name, width)
                    print(backend, name, op, rows, width, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
