"""The small steps of attention over pairs. The kernels take only contiguous tensors."""

from torch import Tensor

from pyg_lib._kernels.native.matmul import Call
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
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
