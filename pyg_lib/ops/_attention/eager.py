"""The usual attention as one autograd node. It keeps its weights, and works on them in place."""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.joined import check_forms, forms
from pyg_lib.ops._attention.operands import Operands, Score
from pyg_lib.ops._attention.steps import Steps


def attend(op: str, given: Operands, edges: SortedEdges, score: Score) -> Tensor:
    if given.edge_key is None and given.edge_value is None and given.edge_type is None:
        value = None if given.value is given.key else given.value  # Then one gradient serves both.
        tensors = given.query, given.key, value, given.att, given.edge_score, given.edge_weight
        return _eager(_Call(op, edges, score, []), *tensors)
    steps = Steps(op, given, edges, score)
    return steps.sums(steps.weights())


class _Call(NamedTuple):
    op: str
    edges: SortedEdges
    score: Score
    forms: list[Any]
    """Of what forward saved."""


class _Eager(Shortcut):
    refusals = ()

    def compose(self, call: _Call, *tensors: Any) -> Tensor:
        steps = Steps(call.op, _operands(*tensors), call.edges, call.score)
        return steps.sums(steps.weights())

    def accepts(self, call: _Call, *tensors: Any) -> bool:
        are_constant = not any(each is not None and each.requires_grad for each in tensors[4:])
        return are_constant and are_plain(call.edges[:1])

    def check(self, call: _Call, *tensors: Any) -> None:
        """Whoever sorted the edges has checked them."""

    def run(self, needs: Arguments, call: _Call, *tensors: Any) -> tuple[Tensor, Arguments]:
        (op, edges, score, _), given = call, _operands(*tensors)
        backend = kernels_for(given.value)
        kernels = backend.attention
        if score.kind == "dot":
            scores = kernels.dot_scores(given.key, given.query, edges)
        else:
            key, query, att = given.as_gatv2()
            scores = kernels.leaky_scores(key, query, edges, att, score.slope)
        if score.scale is not None:
            scores *= score.scale
        if given.edge_score is not None:
            scores += kernels.take(given.edge_score, edges.edge_order)
        weights = backend.groups.softmax((op, "graph"), scores, edges.group_ptr, len(given.query))
        del scores
        out = kernels.weighted_sums(_used(weights, given, edges), given.value, edges.by_group())
        call.forms[:] = forms(saved := (*tensors, weights))
        return out, saved

    def run_backward(
        self, needs: Arguments, call: _Call, saved: Arguments, *grads: Any
    ) -> Arguments:
        check_forms(call.op, saved, call.forms)
        (_, edges, score, _), (*tensors, weights), (grad,) = call, saved, grads
        given, backend = _operands(*tensors), kernels_for(grad)
        kernels, used = backend.attention, _used(weights, given, edges)
        if not (needs[0] or needs[1] or needs[3]):
            return None, None, kernels.weighted_sums(used, grad, edges.by_source()), *[None] * 3

        of_scores, of_value = kernels.weighted_gradients(grad, used, given.value, edges)
        of_scores *= used
        del used
        totals = backend.gather.gather_sum(of_scores, edges.group_ptr, None)
        of_scores.addcmul_(weights, kernels.take(totals, edges.group), value=-1)
        if score.scale is not None:
            of_scores *= score.scale

        shared, of_att = of_value if tensors[2] is None else None, None
        if score.kind == "dot":
            of_key = kernels.weighted_sums(of_scores, given.query, edges.by_source())
            of_key = of_key if shared is None else shared.add_(of_key)
            of_query = kernels.weighted_sums(of_scores, given.key, edges.by_group())
        else:
            key, query, att = given.as_gatv2()
            of_key, of_query, of_att = kernels.leaky_gradients(
                of_scores, key, query, edges, att, score.slope, shared
            )
        return _in_order(tensors, of_query, of_key, of_value, of_att)

    def compose_backward(
        self, needs: Arguments, call: _Call, saved: Arguments, *grads: Any
    ) -> Arguments:
        tensors = saved[:-1]
        steps = Steps(call.op, _operands(*tensors), call.edges, call.score)
        of_query, of_key, of_value, of_att = steps.gradients(*grads)
        of_key = of_key + of_value if tensors[2] is None else of_key
        return _in_order(tensors, of_query, of_key, of_value, of_att)


def _operands(query: Tensor, key: Tensor, value: Any, att: Any, *of_edges: Any) -> Operands:
    return Operands(query, key, key if value is None else value, att, None, None, *of_edges)


def _used(weights: Tensor, given: Operands, edges: SortedEdges) -> Tensor:
    if given.edge_weight is None:
        return weights
    return kernels_for(weights).attention.take(given.edge_weight, edges.edge_order).mul_(weights)


def _in_order(tensors: Arguments, *grads: Any) -> Arguments:
    """With None for an absent operand, and without the last axis that `as_gatv2` adds."""
    found = (
        None if each is None else grad if grad.dim() == each.dim() else grad.squeeze(2)
        for each, grad in zip(tensors, grads, strict=False)
    )
    return *found, None, None


_eager = _Eager("graph_attention")
