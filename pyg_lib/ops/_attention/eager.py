"""The usual attention as one autograd node. It keeps its weights."""

from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime.flatten import Arguments
from pyg_lib._runtime.modes import are_plain
from pyg_lib._runtime.shortcut import Shortcut
from pyg_lib.ops._aggregate.joined import check_forms, forms
from pyg_lib.ops._attention import passes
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
        out, weights = passes.forward(call.op, _operands(*tensors), call.edges, call.score)
        call.forms[:] = forms(saved := (*tensors, weights))
        return out, saved

    def run_backward(
        self, needs: Arguments, call: _Call, saved: Arguments, *grads: Any
    ) -> Arguments:
        check_forms(call.op, saved, call.forms)
        (_, edges, score, _), (*tensors, weights), (grad,) = call, saved, grads
        given = _operands(*tensors)
        if not (needs[0] or needs[1] or needs[3]):
            used = passes.used_weights(weights, given.edge_weight, edges)
            of_value = kernels_for(grad).attention.weighted_sums(used, grad, edges.by_source())
            return None, None, of_value, *[None] * 3
        found = passes.backward(grad, given, weights, edges, score, tensors[2] is None)
        return _in_order(tensors, *found)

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


def _in_order(tensors: Arguments, *grads: Any) -> Arguments:
    """With None for an absent operand, and without the last axis that `as_gatv2` adds."""
    found = (
        None if each is None else grad if grad.dim() == each.dim() else grad.squeeze(2)
        for each, grad in zip(tensors, grads, strict=False)
    )
    return *found, None, None


_eager = _Eager("graph_attention")
