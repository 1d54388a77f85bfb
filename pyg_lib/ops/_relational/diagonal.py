"""`relational_matmul` with diagonal matrices: a sum of products, with no row for a pair."""

from torch import Tensor

from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.dtypes import wide_dtype
from pyg_lib._runtime.flatten import Arguments
from pyg_lib.ops._graph.triples import dots, sums


def is_diagonal(weight_shape: tuple[int, ...]) -> bool:
    return len(weight_shape) == 4 and weight_shape[2] == 1 and weight_shape[3] == 1


def multiply_diagonals(
    x: Tensor, rows: Tensor, index: PairIndex, diagonals: Tensor, factors: Tensor | None, mean: bool
) -> Tensor:
    """Each edge reads its one of the `rows` of `x`. Those and the `factors` are sorted by pair."""
    weights = index.weights(factors, mean, wide_dtype(x.dtype))
    destination, relation = index.of_edges()
    count = index.destination_ptr.shape[0] - 1
    return sums(weights, x, diagonals, rows, relation, destination, count)


def diagonal_gradients(
    needs: Arguments, index: PairIndex, mean: bool, saved: Arguments, grad: Tensor
) -> Arguments:
    """Of `x`, the weight and `edge_weight`, which `saved` holds as `relational_matmul` got them."""
    (x, weight, edge_weight), dtype = saved, wide_dtype(grad.dtype)
    diagonals = None if weight is None else weight.flatten(1)
    factors = None if edge_weight is None else index.by_pair(edge_weight)
    weights, source = index.weights(factors, mean, dtype), index.source
    destination, relation = index.of_edges()
    grad_x = grad_weight = grad_edges = None
    if needs[0]:
        count = index.source_ptr.shape[0] - 1
        grad_x = sums(weights, grad, diagonals, destination, relation, source, count)
    if needs[1]:
        count = index.relation_ptr.shape[0] - 1
        grad_weight = sums(weights, x, grad, source, destination, relation, count)
        grad_weight = grad_weight.view(*grad_weight.shape, 1, 1)
    if needs[2]:
        products = dots(x, grad, diagonals, source, destination, relation)
        shares = index.weights(None, mean, dtype)
        grad_edges = index.as_given((products if shares is None else products * shares).to(x.dtype))
    return grad_x, grad_weight, grad_edges
