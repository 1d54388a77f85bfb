"""The score ``att · leaky_relu(key + query)``, and its gradients.

Between its kinks it is linear in `att`, and in the key and the query together. Forward mode and
higher derivatives are composed from that, with a row for each edge.
"""

from typing import Any

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.edges import SortedEdges
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import Sizes, check_alike, check_floating, check_wide
from pyg_lib._runtime.dispatch import Primitive
from pyg_lib._runtime.dtypes import widened
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._graph.plan_checks import AXES, EDGE_VECTORS, check_bounds, name_vectors

_OP = "graph_attention"
_VECTORS = ", ".join(f"Tensor {name}" for name in EDGE_VECTORS)
_PARAMETERS = f"Tensor key, Tensor query, Tensor att, {_VECTORS}, float slope"
_EDGES = slice(-1 - len(EDGE_VECTORS), -1)
_NO_GRADIENTS = (None,) * (len(EDGE_VECTORS) + 1)


class _Leaky(Primitive):
    follows_autocast = False

    def __init__(self, schema: str) -> None:
        super().__init__(schema)
        self.batch_with(vmap.one_by_one)

    def check_registered(self, *arguments: Any) -> None:
        vectors = name_vectors(_OP, EDGE_VECTORS, list(arguments[_EDGES]))
        self.check(*arguments)
        kernels_for(arguments[0]).ids.vet(check_bounds, _OP, vectors)

    def save(self, needs: Arguments, *arguments: Any) -> Arguments:
        return arguments


class _Scores(_Leaky):
    def check(self, *arguments: Any) -> None:
        _bind(*arguments)

    def run(self, key: Tensor, query: Tensor, att: Tensor, *rest: Any) -> Tensor:
        return kernels_for(key).attention.leaky_scores(key, query, _edges(rest), att, rest[-1])

    def allocate(self, key: Tensor, query: Tensor, att: Tensor, *rest: Any) -> Tensor:
        return att.new_empty(rest[0].shape[0], att.shape[0])

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        return *leaky_gradients(*grads, *saved), *_NO_GRADIENTS

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Tensor:
        key, query, att, *rest = arguments
        return self(key, query, tangents[2], *rest) + (att * _moves(arguments, tangents)).sum(2)


class _Gradients(_Leaky):
    """Of the key, the query and `att`, from that of the scores."""

    def check(self, grad: Tensor, key: Tensor, *rest: Any) -> None:
        _bind(key, *rest).bind("grad", grad, ("edges", "heads"))
        check_wide(_OP, "grad", grad, "key", key)

    def run(self, grad: Tensor, key: Tensor, query: Tensor, att: Tensor, *rest: Any) -> Any:
        kernel = kernels_for(key).attention.leaky_gradients
        return kernel(grad, key, query, _edges(rest), att, rest[-1])

    def allocate(self, grad: Tensor, *rest: Any) -> Any:
        return tuple(each.new_empty(each.shape) for each in rest[:3])

    def backward(self, needs: Arguments, saved: Arguments, *grads: Any) -> Arguments:
        grad, *arguments = saved
        given = [
            operand.new_zeros(operand.shape) if each is None else each
            for each, operand in zip(grads, arguments, strict=False)
        ]
        crossed = self._crossed(grad, arguments, given)
        return leaky_scores.jvp(arguments, given), *crossed, *_NO_GRADIENTS

    def jvp(self, arguments: Arguments, tangents: Arguments) -> Any:
        crossed = self._crossed(arguments[0], arguments[1:], tangents[1:])
        return tuple(a + b for a, b in zip(self(tangents[0], *arguments[1:]), crossed, strict=True))

    def _crossed(self, grad: Tensor, arguments: Arguments, tangents: Arguments) -> Arguments:
        """The Hessian of ``grad · scores`` times the tangents."""
        key, query, _, *rest = arguments
        of_att = (grad.unsqueeze(2) * _moves(arguments, tangents)).sum(0)
        return *self(grad, key, query, tangents[2], *rest)[:2], of_att


def _moves(arguments: Arguments, tangents: Arguments) -> Tensor:
    """The tangent of each edge's ``leaky_relu(key + query)``."""
    edges = _edges(arguments)
    inner, moved = (
        widened(key.index_select(0, edges.source)) + query.index_select(0, edges.group)
        for key, query, *_ in (arguments, tangents)
    )
    return moved.where(inner > 0, moved * arguments[-1])


def _edges(arguments: Arguments) -> SortedEdges:
    return SortedEdges(*(vector.contiguous() for vector in arguments[_EDGES]))


def _bind(key: Tensor, query: Tensor, att: Tensor, *rest: Any) -> Sizes:
    sizes = Sizes(_OP)
    for name, vector in zip(EDGE_VECTORS, rest, strict=False):
        sizes.bind_index("plan", vector, AXES[name][0], "key", key)
    sizes.bind("key", key, ("sources", "heads", "width"))
    sizes.bind("query", query, ("pairs", "heads", "width"))
    sizes.bind("att", att, ("heads", "width"))
    check_floating(_OP, "key", key)
    check_alike(_OP, "query", query, "key", key)
    check_wide(_OP, "att", att, "key", key)
    return sizes


leaky_scores = _Scores(f"_leaky_scores({_PARAMETERS}) -> Tensor")
leaky_gradients = _Gradients(
    f"_leaky_gradients(Tensor grad, {_PARAMETERS}) -> (Tensor, Tensor, Tensor)"
)
