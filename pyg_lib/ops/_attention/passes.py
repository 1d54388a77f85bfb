"""Attention on sorted edges and its gradients, straight on the kernels and in place."""

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import Rivals, SortedEdges
from pyg_lib._kernels.types.heads import Relations
from pyg_lib.ops._attention.operands import Operands, Score


def forward(
    op: str, given: Operands, edges: SortedEdges, score: Score, relations: Relations | None = None
) -> tuple[Tensor, Tensor]:
    """The sums and the weights, for edges without features or types."""
    kernels = kernels_for(given.value).attention
    if score.kind == "dot":
        scores = kernels.dot_scores(given.key, given.query, edges)
    else:
        key, query, att = given.as_gatv2()
        scores = kernels.leaky_scores(key, query, edges, att, score.slope, relations)
    weights = softmax(op, scores, score, given.edge_score, edges)
    del scores
    used = used_weights(weights, given.edge_weight, edges)
    return kernels.weighted_sums(used, given.value, edges.by_group()), weights


def backward(
    grad: Tensor,
    given: Operands,
    weights: Tensor,
    edges: SortedEdges,
    score: Score,
    is_key_the_value: bool,
    relations: Relations | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Of the query, the key, the value and `att`, as `as_gatv2` shapes them. A key that is the
    value gets both gradients."""
    kernels, used = kernels_for(grad).attention, used_weights(weights, given.edge_weight, edges)
    of_scores, of_value = kernels.weighted_gradients(grad, used, given.value, edges)
    softmax_backward(of_scores, weights, used, score, edges)
    del used
    shared = of_value if is_key_the_value else None
    if score.kind == "dot":
        of_key = kernels.weighted_sums(of_scores, given.query, edges.by_source())
        of_key = of_key if shared is None else shared.add_(of_key)
        return kernels.weighted_sums(of_scores, given.key, edges.by_group()), of_key, of_value, None
    key, query, att = given.as_gatv2()
    of_key, of_query, of_att = kernels.leaky_gradients(
        of_scores, key, query, edges, att, score.slope, shared, relations
    )
    return of_query, of_key, of_value, of_att


def softmax(
    op: str, scores: Tensor, score: Score, edge_score: Tensor | None, edges: SortedEdges
) -> Tensor:
    """It uses up the `scores`."""
    kernels, ptr = kernels_for(scores), edges.group_ptr
    if score.scale is not None:
        scores *= score.scale
    if edge_score is not None:
        scores += kernels.attention.take(edge_score, edges.edge_order)
    return kernels.groups.softmax((op, "graph"), scores, ptr, ptr.shape[0] - 1)


def softmax_backward(
    grad: Tensor, weights: Tensor, used: Tensor, score: Score, edges: SortedEdges
) -> None:
    """Turns the gradient of the `used` weights into that of the scores."""
    softmax_gradient(grad.mul_(used), weights, Rivals(edges.group_ptr, None, edges.group))
    if score.scale is not None:
        grad *= score.scale


def softmax_gradient(weighted: Tensor, weights: Tensor, rivals: Rivals) -> Tensor:
    """Of the scores, in place of `weighted`: the `weights` times their gradient."""
    kernels = kernels_for(weighted)
    totals = kernels.gather.gather_sum(weighted, rivals.ptr, rivals.order)
    return weighted.addcmul_(weights, kernels.attention.take(totals, rivals.group), value=-1)


def used_weights(weights: Tensor, edge_weight: Tensor | None, edges: SortedEdges) -> Tensor:
    if edge_weight is None:
        return weights
    return kernels_for(weights).attention.take(edge_weight, edges.edge_order).mul_(weights)
