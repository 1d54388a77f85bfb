"""The small steps of attention over pairs."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, linear

from pyg_lib._kernels.reference.attention import weighted_sums
from pyg_lib._kernels.reference.segment import gather_sum, softmax
from pyg_lib._kernels.reference.sort import counting_sort
from pyg_lib._kernels.types.edges import Rivals, SortedEdges, Walk
from pyg_lib._kernels.types.folded import Folded
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._kernels.types.semantic import Relations, Scorer, Semantics


def list_ends(index: PairIndex) -> SortedEdges:
    ptr, relation = index.relation_ptr, index.relation()
    role_ptr = torch.cat([ptr[:-1], index.pair_ptr[ptr] + len(relation)])
    node = torch.cat([index.destination, index.source])
    role = torch.cat([relation, relation[index.pair] + len(ptr) - 1])
    node_ptr, order = counting_sort(node, len(index.source_ptr) - 1)
    return SortedEdges(order, role_ptr, node, role, node_ptr, order, role[order])


def additive_softmax(terms: Tensor, index: PairIndex, slope: float, rivals: Rivals) -> Tensor:
    return softmax(leaky_relu(_inner(terms, index), slope), rivals.ptr, rivals.order)


def additive_softmax_backward(
    grad: Tensor,
    used: Tensor,
    weights: Tensor,
    terms: Tensor,
    index: PairIndex,
    slope: float,
    rivals: Rivals,
) -> Tensor:
    of_scores = _softmax_backward(grad * used, weights, rivals)
    of_edges = of_scores.where(_inner(terms, index) > 0, of_scores * slope)
    return torch.cat([gather_sum(of_edges, index.pair_ptr, None), of_edges])


def fold(folded: Folded) -> Tensor:
    blocks, both = _as_blocks(folded)
    return torch.einsum("rbio,ebos->ersbi", blocks, both).flatten(3).flatten(0, 1)


def fold_backward(grad: Tensor, folded: Folded, onto: Tensor) -> Folded:
    blocks, both = _as_blocks(folded)
    grad = grad.reshape(2, len(blocks), grad.shape[1], *blocks.shape[1:3])
    onto += torch.einsum("ersbi,ebos->rbio", grad, both).reshape(onto.shape)
    return Folded(onto, *torch.einsum("ersbi,rbio->ebos", grad, blocks).flatten(1, 2))


def sum_over_heads(weights: Tensor, vectors: Tensor, walk: Walk) -> Tensor:
    return weighted_sums(weights, vectors, walk).sum(1)


def semantic_attention(
    sums: Tensor, relations: Relations, scorer: Scorer
) -> tuple[Tensor, Semantics]:
    rows, order = sums.relu_(), relations.destination_order
    keys = linear(rows, scorer.weight, scorer.bias).tanh()
    means = gather_sum(keys - scorer.bias.tanh(), relations.ptr, None) / relations.nodes[:, None]
    shares = softmax((means * scorer.query).sum(1, True), relations.output_ptr, None).flatten()
    out = gather_sum(rows, relations.destination_ptr, order, shares[relations.of_pair[order]])
    return out, Semantics(rows, keys, means, shares.clone())


def semantic_attention_backward(
    grad: Tensor, relations: Relations, scorer: Scorer, kept: Semantics
) -> tuple[Tensor, Scorer]:
    (rows, keys, means, _), shares, ptr = kept, kept.shares[:, None], relations.output_ptr
    relation, grad = relations.of_pair[: len(rows)], grad[relations.destination]
    of_shares = gather_sum((rows * grad).sum(1, True), relations.ptr, None)
    output = torch.repeat_interleave(ptr.diff(), output_size=len(shares))
    of_scores = _softmax_backward(of_shares * shares, shares, Rivals(ptr, None, output))
    of_keys = (of_scores / relations.nodes[:, None] * scorer.query)[relation]
    of_raw = of_keys * (1 - keys.square())
    of_bias = (of_raw - of_keys * (1 - scorer.bias.tanh().square())).sum(0)
    of_sums = (of_raw @ scorer.weight + shares[relation] * grad).masked_fill(rows <= 0, 0)
    of_query = (of_scores * means).sum(0).view(scorer.query.shape)
    return of_sums, Scorer(of_raw.T @ rows, of_bias, of_query)


def _as_blocks(folded: Folded) -> tuple[Tensor, Tensor]:
    blocks = folded.weight if folded.weight.dim() == 4 else folded.weight[:, None]
    return blocks, torch.stack(folded[1:]).unflatten(1, (blocks.shape[1], -1))


def _inner(terms: Tensor, index: PairIndex) -> Tensor:
    return terms[index.pair] + terms[len(index.destination) :]


def _softmax_backward(weighted: Tensor, weights: Tensor, rivals: Rivals) -> Tensor:
    """From the weights times their gradient."""
    return weighted - weights * gather_sum(weighted, rivals.ptr, rivals.order)[rivals.group]
