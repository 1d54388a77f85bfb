"""The small steps of attention over the pairs of a plan, several in each call."""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.edges import Rivals, SortedEdges, Walk
from pyg_lib._kernels.types.folded import Folded
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._kernels.types.semantic import Relations, Scorer, Semantics


class TypedAttention(Protocol):
    """All floats are float32, or all are float64."""

    def list_ends(self, index: PairIndex) -> SortedEdges:
        """Each pair's destination and then each edge's source, as an edge from that node to its
        role: the relation, plus the number of relations for a source.

        The destinations must be the first of the sources, and the plan must have its edges by
        source. `edge_order` has no meaning.
        """

    def additive_softmax(
        self, terms: Tensor, index: PairIndex, slope: float, rivals: Rivals
    ) -> Tensor:
        """Of ``leaky_relu(the pair's term + the edge's)``. `terms` has a row for each end."""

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
        """Of `terms`, from that of `used`, which are the `weights` times constants."""

    def fold(self, folded: Folded) -> Tensor:
        """``weight @ k`` for each relation and then ``weight @ q``, as [roles, scores, in]."""

    def fold_backward(self, grad: Tensor, folded: Folded, onto: Tensor) -> Folded:
        """That of the weight is added `onto` a contiguous tensor."""

    def sum_over_heads(self, weights: Tensor, vectors: Tensor, walk: Walk) -> Tensor:
        """For each node of a walk by source, the sum of ``weights[edge, h] * vectors[other, h]``
        over its edges and all heads. Int32 must be able to count the `weights`."""

    def semantic_attention(
        self, sums: Tensor, relations: Relations, scorer: Scorer
    ) -> tuple[Tensor, Semantics]:
        """Each destination's sum of ``share * relu(sums)``. It overwrites the contiguous `sums`.

        The shares are a softmax of the relations' mean scores, where a node that is in no pair
        has a row of zeros.
        """

    def semantic_attention_backward(
        self, grad: Tensor, relations: Relations, scorer: Scorer, kept: Semantics
    ) -> tuple[Tensor, Scorer]:
        """Of the sums and of `scorer`."""
