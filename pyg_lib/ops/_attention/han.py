"""HAN: attention within each relation, and then across them.

PyG keeps a row for each relation and destination. Here only the pairs that have an edge get one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import leaky_relu, linear

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._kernels.types.semantic import Relations, Scorer, Semantics
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._aggregate.tables import flags
from pyg_lib.ops._attention.heads import dot_heads, sum_heads
from pyg_lib.ops._attention.recomposed import Recomposed
from pyg_lib.ops._attention.segments import Segments, list_ends, softmax_among
from pyg_lib.ops._relational.destinations import add_pairs

_OP = "HANConv"


def han_attention(
    index: PairIndex,
    output_ptr: Tensor,
    nodes: Tensor,
    owners: Sequence[int],
    used: Callable[[], set[int]],
    slope: float,
    x: Tensor,
    att: Tensor,
    factors: Tensor | None,
    scorer: Scorer,
) -> tuple[Tensor, Tensor]:
    """The rows of the destinations, and each relation's share in its output.

    The `owners` are the output of each relation. In backward, `used` gives the outputs that got a
    gradient, unless there is only one. `att` has the vectors [heads, width] of all relations for
    the destinations, and then those for the sources. `factors` are constants for the weights of
    the sorted edges.
    """
    ends, edges = list_ends(_OP, index), index.sorted_edges()
    relations = Relations(index.relation_ptr, ends.group, *index[8:], output_ptr, nodes)
    pairs = Rivals(index.pair_ptr, None, index.pair)
    call = _Call(index, edges, ends, pairs, relations, float(slope), owners, used, [])
    return _han(call, x, att, factors, *scorer)


class _Call(NamedTuple):
    plan: PairIndex
    edges: SortedEdges
    ends: SortedEdges
    pairs: Rivals
    relations: Relations
    slope: float
    owners: Sequence[int]
    used: Callable[[], set[int]]
    forms: list[Any]


class _Unused:
    """Clears the rows that belong to outputs without a gradient, since 0 times a NaN is not 0."""

    def __init__(self, call: _Call) -> None:
        self.roles = self.ends = self.edges = None
        if (used := call.used()) and not used.issuperset(call.owners):
            self.roles = flags([each not in used for each in call.owners] * 2, call.plan.pair)
            self.ends = self.roles.index_select(0, call.ends.group)
            self.edges = self.ends[call.plan.destination.shape[0] :]

    def by_role(self, x: Tensor) -> Tensor:
        """Or by relation: the first roles are one for each."""
        return self._clear(x, self.roles)

    def by_end(self, x: Tensor) -> Tensor:
        """Or by pair: those are the first ends."""
        return self._clear(x, self.ends)

    def by_edge(self, x: Tensor) -> Tensor:
        return self._clear(x, self.edges)

    @staticmethod
    def _clear(x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return x
        return x.masked_fill(mask[: x.shape[0]].view(-1, *[1] * (x.dim() - 1)), 0)


class _Han(Recomposed):
    def compose(self, call: _Call, *tensors: Any) -> tuple[Tensor, Tensor]:
        (x, att, factors, weight, bias, query), index = tensors, call.plan
        x, counts = x.unflatten(1, att.shape[1:]), (len(index.destination), len(index.pair))
        relations, unused = Segments(_OP, index.relation_ptr, counts[0]), _Unused(call)
        terms = unused.by_end(dot_heads(x, unused.by_role(att), *call.ends))
        of_pairs, of_edges = terms.split_with_sizes(counts)
        inner = Segments(_OP, index.pair_ptr, counts[1]).spread(of_pairs) + of_edges
        weights = softmax_among(_OP, leaky_relu(inner, call.slope), *call.pairs[:2])
        weights = weights if factors is None else weights * factors
        rows = unused.by_end(sum_heads(weights, x, *call.edges)).flatten(1).relu()

        # A node without edges has a row of zeros. Its score is common to all relations, so the
        # softmax lets us subtract it, and leave those nodes out.
        gains = linear(rows, weight, bias).tanh() - bias.tanh()
        output_ptr, nodes = call.relations.output_ptr, call.relations.nodes
        scores = (relations.total(gains) * query).sum(1, keepdim=True) / nodes[:, None]
        shares = Segments(_OP, output_ptr, len(nodes)).softmax(scores)
        return add_pairs(rows * relations.spread(shares), index), shares[:, 0]

    def accepts(self, call: _Call, *tensors: Any) -> bool:
        x, att, _, *scorer = tensors
        (_, width), form, roles = x.shape, (x.dtype, x.device), 2 * len(call.relations.nodes)
        return (
            [each.shape for each in scorer] == [(width, width), (width,), (1, width)]
            and all((each.dtype, each.device) == form for each in (att, *scorer))
            and (att.dim(), att.shape[0], att.numel()) == (3, roles, roles * width)
        )

    def forward(self, call: _Call, *tensors: Any) -> tuple[Any, Arguments]:
        x, att, factors, *scorer = tensors
        backend, x = kernels_for(x), x.view(x.shape[0], *att.shape[1:])
        kernels, typed = backend.attention, backend.typed_attention
        terms = kernels.dot_scores(x, att, call.ends)
        weights = typed.additive_softmax(terms, call.plan, call.slope, call.pairs)
        used = weights if factors is None else weights * factors
        sums = kernels.weighted_sums(used, x, call.edges.by_group()).flatten(1)
        out, semantics = typed.semantic_attention(sums, call.relations, Scorer(*scorer))
        return (out, semantics.shares), (terms, weights, used, *semantics)

    def backward(
        self, needs: Arguments, call: _Call, tensors: Arguments, kept: Arguments, grad: Tensor
    ) -> Arguments:
        (x, att, _, *scorer), (terms, weights, used, *semantics) = tensors, kept
        backend, heads = kernels_for(grad), att.shape[1:]
        kernels, typed, x = backend.attention, backend.typed_attention, x.view(x.shape[0], *heads)
        unused = _Unused(call)
        att, used = unused.by_role(att), unused.by_edge(used)
        of_sums, of_scorer = typed.semantic_attention_backward(
            grad,
            call.relations,
            Scorer(*scorer),
            Semantics(*map(unused.by_end, semantics[:2]), *map(unused.by_role, semantics[2:])),
        )
        of_sums = of_sums.view(of_sums.shape[0], *heads)
        of_used, of_x = kernels.weighted_gradients(of_sums, used, x, call.edges)
        del of_sums
        of_terms = typed.additive_softmax_backward(
            of_used, used, weights, terms, call.plan, call.slope, call.pairs
        )
        del of_used
        of_terms = unused.by_end(of_terms)
        of_x += kernels.weighted_sums(of_terms, att, call.ends.by_source())
        of_att = kernels.weighted_sums(of_terms, x, call.ends.by_group())
        return of_x.flatten(1), of_att, None, *of_scorer


_han = _Han("han_attention")
