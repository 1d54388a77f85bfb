"""The small steps of attention over pairs. The kernels take only contiguous tensors."""

import math

from torch import Tensor

from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.types.edges import Rivals, SortedEdges, Walk
from pyg_lib._kernels.types.folded import Folded
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._kernels.types.semantic import Relations, Scorer, Semantics

_dense = Tensor.contiguous


class TypedAttention:
    def __init__(self, call: Call) -> None:
        self.call = call

    def list_ends(self, index: PairIndex) -> SortedEdges:
        like, ends = index.pair, index.destination.shape[0] + index.pair.shape[0]
        roles, nodes = 2 * index.relation_ptr.shape[0] - 1, index.source_ptr.shape[0]
        lengths = roles, ends, ends, nodes, ends, ends
        vectors = like.new_empty(sum(lengths)).unsafe_split_with_sizes(lengths)
        self.call("list_ends", like, *index[1:], *vectors)
        return SortedEdges(vectors[4], *vectors)

    def additive_softmax(
        self, terms: Tensor, index: PairIndex, slope: float, rivals: Rivals
    ) -> Tensor:
        weights = terms.new_empty(index.pair.shape[0], terms.shape[1])
        self.call("additive_softmax", terms, _dense(terms), index.pair, slope, *rivals, weights)
        return weights

    def additive_softmax_backward(
        self,
        grad: Tensor,
        used: Tensor,
        weights: Tensor,
        terms: Tensor,
        index: PairIndex,
        slope: float,
        rivals: Rivals,
    ) -> Tensor:
        grad_terms = terms.new_empty(terms.shape)
        self.call(
            "additive_softmax_backward", terms, *map(_dense, (grad, used, weights, terms)),
            index.pair, index.pair_ptr, slope, *rivals, grad_terms,
        )  # fmt: skip
        return grad_terms

    def fold(self, folded: Folded) -> Tensor:
        weight, k, _ = folded
        out = k.new_empty(2 * weight.shape[0], k.shape[1], math.prod(weight.shape[1:-1]))
        self.call("fold", k, *map(_dense, folded), out)
        return out

    def fold_backward(self, grad: Tensor, folded: Folded, onto: Tensor) -> Folded:
        grads = Folded(onto, grad.new_empty(folded.k.shape), grad.new_empty(folded.q.shape))
        self.call("fold_backward", grad, _dense(grad), *map(_dense, folded), *grads)
        return grads

    def sum_over_heads(self, weights: Tensor, vectors: Tensor, walk: Walk) -> Tensor:
        out = vectors.new_empty(walk.ptr.shape[0] - 1, vectors.shape[2])
        if weights.shape[1] == 0:
            return out.zero_()
        self.call("sum_over_heads", out, _dense(weights), _dense(vectors), *walk, out)
        return out

    def semantic_attention(
        self, sums: Tensor, relations: Relations, scorer: Scorer
    ) -> tuple[Tensor, Semantics]:
        new, (pairs, width), count = sums.new_empty, sums.shape, relations.nodes.shape[0]
        kept = Semantics(sums, new(pairs, width), new(count, width), new(count))
        out = new(relations.destination_ptr.shape[0] - 1, width)
        self.call("semantic_attention", sums, *relations, *map(_dense, scorer), *kept, out)
        return out, kept

    def semantic_attention_backward(
        self, grad: Tensor, relations: Relations, scorer: Scorer, kept: Semantics
    ) -> tuple[Tensor, Scorer]:
        grad_sums, *grads = [grad.new_empty(each.shape) for each in (kept.rows, *scorer)]
        self.call(
            "semantic_attention_backward", grad, _dense(grad), *relations,
            *map(_dense, (*scorer, *kept)), grad_sums, *grads,
        )  # fmt: skip
        return grad_sums, Scorer(*grads)
