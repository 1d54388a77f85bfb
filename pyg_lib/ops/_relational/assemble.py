"""The sparse matrix of `relational_matmul`."""

import numbers

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.pairs import PairIndex
from pyg_lib._runtime.checks import Sizes, check_alike, check_device
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.ops._graph.links import links_of
from pyg_lib.ops._relational.blocking import Blocking
from pyg_lib.ops.plans import RelationPlan

_OP = "assemble"


def assemble(
    plan: RelationPlan,
    weight: Tensor,
    edge_weight: Tensor | None = None,
    reduce: str = "sum",
    *,
    diagonal: bool = False,
    max_bytes: float = 4 * 2**30,
) -> Tensor:
    """The linear map of `relational_matmul` as a sparse matrix A.

        A @ x.flatten() == relational_matmul(x, plan, weight, edge_weight, reduce).flatten()

    A is detached: no gradient reaches `weight` or `edge_weight` through it. The first call with a
    plan finds its pattern, which synchronises a GPU. Later calls do not.

    Args:
        plan: The graph, with S sources and D destinations, on the device of `weight`.
        weight: One matrix for each relation, [R, K, M]. Or the B blocks on the diagonal of each,
            [R, B, K / B, M / B]. Float32 or float64, also under autocast.
        edge_weight: A factor for each edge, [E], in the order that the plan was given them.
        reduce: `"sum"` or `"mean"`, as in `relational_matmul`.
        diagonal: Whether to keep only what leads from node i to node i. That is stored for every
            i below min(S, D), as zeros for one with no loop.
        max_bytes: The most that values and indices may take, or `math.inf`.

    Returns:
        [D * M, S * K]. BSR, with square blocks whose side is the greatest common divisor of the
        last two sizes of `weight`, or CSR if that is 1.

    Raises:
        RuntimeError: If a shape, dtype or device does not fit. Also for a matrix beyond
            `max_bytes`, before it is allocated and with its size.
        TypeError: If `plan` is no `RelationPlan`.
        ValueError: For another `reduce`, or a negative `max_bytes`.

    Examples:
        >>> plan = RelationPlan(torch.tensor([[0, 1], [1, 0]]), torch.tensor([0, 1]), 2, (2, 2))
        >>> assemble(plan, torch.tensor([[[1.0]], [[10.0]]])).to_dense().tolist()
        [[0.0, 10.0], [1.0, 0.0]]
    """
    if not isinstance(plan, RelationPlan):
        raise TypeError(f"{_OP}: 'plan' must be a RelationPlan, but it is a {type(plan)}")
    if reduce not in ("sum", "mean"):
        raise ValueError(f"{_OP}: 'reduce' must be 'sum' or 'mean', but it is {reduce!r}")
    if isinstance(max_bytes, Tensor):
        max_bytes = max_bytes.item()
    _check(PairIndex(*plan._tensors), weight, edge_weight, max_bytes)
    factors = None if edge_weight is None else edge_weight.detach()
    options = reduce == "mean", diagonal, max_bytes
    return torch.ops.pyg._assemble(plan._tensors, weight.detach(), factors, *options)


def _check(index: PairIndex, weight: Tensor, edge_weight: Tensor | None, max_bytes: float) -> None:
    if not (isinstance(max_bytes, numbers.Real) and max_bytes >= 0):
        raise ValueError(f"{_OP}: 'max_bytes' must be a number from 0 up, but it is {max_bytes!r}")
    sizes = Sizes(_OP)
    sizes.update(relations=index.relation_ptr.shape[0] - 1, edges=index.source.shape[0])
    has_blocks = isinstance(weight, Tensor) and weight.dim() == 4
    widths = ("blocks", "in / blocks", "out / blocks") if has_blocks else ("in", "out")
    sizes.bind("weight", weight, ("relations", *widths))
    if weight.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"{_OP}: 'weight' must be float32 or float64, but it is {weight.dtype}")
    check_device(_OP, "plan", index.source, "weight", weight)
    if edge_weight is not None:
        sizes.bind("edge_weight", edge_weight, ("edges",))
        check_alike(_OP, "edge_weight", edge_weight, "weight", weight)


def _assemble(
    plan: list[Tensor],
    weight: Tensor,
    edge_weight: Tensor | None,
    mean: bool,
    diagonal: bool,
    max_bytes: float,
) -> Tensor:
    links = links_of(_OP, plan, diagonal)
    index = PairIndex(*plan)
    _check(index, weight, edge_weight, max_bytes)
    grouped = weight if weight.dim() == 4 else weight.unsqueeze(1)
    blocking = Blocking(links, index.source_ptr.shape[0] - 1, grouped)
    if blocking.nbytes > max_bytes:
        rows, columns = blocking.shape
        raise RuntimeError(
            f"{_OP}: the {rows:,} × {columns:,} matrix would take {blocking.nbytes:,} bytes "
            f"({blocking.nbytes / 2**30:,.1f} GiB), but 'max_bytes' is {max_bytes:,.0f}. Raise it, "
            "or use relational_matmul, which needs no matrix"
        )
    values = kernels_for(weight).assembly.sum_links(blocking.cut(grouped), links, edge_weight, mean)
    return blocking.matrix(values)


# Within an op tensors are plain, so no tracer or transform leaves its own among the kept links.
define_opaque(
    "_assemble(Tensor[] plan, Tensor weight, Tensor? edge_weight, bool mean, bool diagonal, "
    "float max_bytes) -> Tensor",
    _assemble,
)
