"""`knn`, `radius` and `nearest`: one search, which orders points by distance and then by index."""

import math

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.own_row import OwnRow
from pyg_lib._runtime.checks import Sizes, check_alike, count_segments
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.ops._points.arguments import as_matrix, read_offsets, widen


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """Finds for each row of `y` the `k` nearest rows of `x` in its example, or all that it has.

    Args:
        x: The points, [N, D] or [N].
        y: The queries, [M, D] or [M].
        k: The neighbours to find for each query.
        ptr_x: The offsets of the examples in `x`, [B + 1]. Without offsets there is one example.
        ptr_y: The same for `y`.
        cosine: Whether the distance is 1 - cosine similarity, and not Euclidean.
        num_workers: For pyg-lib's callers. The CPU uses torch's threads.

    Returns:
        Rows of `y` above rows of `x`, [2, E]: by query, then nearest first, then by index. If
        ``y[i]`` equals ``x[i]``, that row is the query's first.

    Raises:
        RuntimeError: If `k` is negative, the clouds differ in D, dtype or device, or offsets come
            for only one of them, decrease or do not run from 0 to its number of rows.

    Examples:
        >>> knn(torch.tensor([0.0, 1.0, 4.0]), torch.tensor([3.0, 0.0]), k=2).tolist()
        [[0, 0, 1, 1], [2, 1, 0, 1]]
    """
    if not torch.jit.is_scripting():
        k = as_count("knn", "k", k)
    return torch.ops.pyg.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """Finds for each row of `y` the rows of `x` in its example that are strictly nearer than `r`.

    Args:
        x: The points, [N, D] or [N].
        y: The queries, [M, D] or [M].
        r: The Euclidean distance.
        ptr_x: The offsets of the examples in `x`, [B + 1]. Without offsets there is one example.
        ptr_y: The same for `y`.
        max_num_neighbors: A query with more neighbours keeps this many: the nearest.
        num_workers: For pyg-lib's callers. The CPU uses torch's threads.
        ignore_same_index: Whether query i leaves out point i, which then takes no place.

    Returns:
        Rows of `y` above rows of `x`, [2, E]: by query, then nearest first, then by index. If
        ``y[i]`` equals ``x[i]``, that row is the query's first.

    Raises:
        RuntimeError: If `r` or `max_num_neighbors` is negative, and for clouds or offsets that
            `knn` refuses.

    Examples:
        >>> radius(torch.tensor([0.0, 1.0, 4.0]), torch.tensor([3.0, 0.0]), r=2.0).tolist()
        [[0, 1, 1], [2, 0, 1]]
    """
    if not torch.jit.is_scripting():
        max_num_neighbors = as_count("radius", "max_num_neighbors", max_num_neighbors)
    return torch.ops.pyg.radius(
        x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index
    )


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    """Finds for each row of `x` the nearest row of `y` in its example; the first, if several are.

    Args:
        x: The queries, [N, D] or [N].
        y: The points, [M, D] or [M].
        ptr_x: The offsets of the examples in `x`, [B + 1]. Without offsets there is one example.
        ptr_y: The same for `y`. An example with queries must have a point.

    Returns:
        Rows of `y`, [N].

    Raises:
        RuntimeError: If an example has queries but no point, and for clouds or offsets that `knn`
            refuses.

    Examples:
        >>> nearest(torch.tensor([0.0, 1.0, 4.0]), torch.tensor([3.0, 0.0]))
        tensor([1, 1, 0])
    """
    return torch.ops.pyg.nearest(x, y, ptr_x, ptr_y)


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    _check_not_negative("knn", "k", k)
    x, y, ptr_x, ptr_y = _prepare("knn", x, y, ptr_x, ptr_y)
    if cosine:
        x, y = _on_sphere(x), _on_sphere(y)
    return kernels_for(x).points.neighbors(x, y, ptr_x, ptr_y, k, None, OwnRow.FIRST_IF_EQUAL)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    _check_not_negative("radius", "r", r)
    _check_not_negative("radius", "max_num_neighbors", max_num_neighbors)
    clouds = _prepare("radius", x, y, ptr_x, ptr_y)
    k, precision = min(max_num_neighbors, len(x)) if r > 0 else 0, torch.finfo(clouds[0].dtype)
    # Its square must not vanish, or even coincident points would be too far.
    r = max(r, math.sqrt(precision.tiny * precision.eps))
    own_row = OwnRow.SKIPPED if ignore_same_index else OwnRow.FIRST_IF_EQUAL
    return kernels_for(x).points.neighbors(*clouds, k, float(r), own_row)


def _nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    x, y, ptr_x, ptr_y = _prepare("nearest", x, y, ptr_x, ptr_y)
    if (is_stranded := (ptr_x.diff() > 0) & (ptr_y.diff() == 0)).any():
        raise RuntimeError(
            "nearest: 'y' must have a point in each example where 'x' has one, but it has none in "
            f"example {int(is_stranded.nonzero()[0])}"
        )
    return kernels_for(x).points.neighbors(y, x, ptr_y, ptr_x, 1, None, OwnRow.ORDINARY)[1].clone()


def _on_sphere(points: Tensor) -> Tensor:
    """Between unit vectors, the squared distance is twice the cosine distance.

    A zero vector gets an axis of its own, at right angles to all others.
    """
    is_zero = (points == 0).all(1, keepdim=True)
    points = torch.cat([points, is_zero], dim=1)
    points /= points.abs().amax(1, keepdim=True)  # Or the norm could overflow or vanish.
    return points.div_(points.norm(dim=1, keepdim=True))


def _check_not_negative(op: str, name: str, value: float) -> None:
    if not value >= 0:
        raise RuntimeError(f"{op}: '{name}' must be at least 0, but it is {value}")


def _check(
    op: str, x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Both clouds as matrices, after all checks that need no values."""
    x, y, sizes = as_matrix(op, "x", x), as_matrix(op, "y", y), Sizes(op)
    sizes["axes"] = x.shape[1]
    sizes.bind("y", y, ("points", "axes"))
    check_alike(op, "y", y, "x", x)
    if ptr_x is not None and ptr_y is not None:
        count_segments(op, "ptr_x", ptr_x)
        count_segments(op, "ptr_y", ptr_y)
    elif ptr_x is not ptr_y:
        missing = "ptr_x" if ptr_x is None else "ptr_y"
        raise RuntimeError(f"{op}: 'ptr_x' and 'ptr_y' must come together, but '{missing}' is None")
    return x, y


def _prepare(
    op: str, x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, y = _check(op, x, y, ptr_x, ptr_y)
    if ptr_x is None or ptr_y is None:
        ptr_x, ptr_y = torch.tensor([[0, len(x)], [0, len(y)]], device="cpu")
    else:
        ptr_x = read_offsets(op, "ptr_x", ptr_x.cpu(), "x", x)
        ptr_y = read_offsets(op, "ptr_y", ptr_y.cpu(), "y", y)
    # PyG sizes the two apart, so the shorter one lacks the empty examples at its end.
    if surplus := len(ptr_x) - len(ptr_y):
        ptr_x = torch.cat([ptr_x, ptr_x[-1].expand(max(-surplus, 0))])
        ptr_y = torch.cat([ptr_y, ptr_y[-1].expand(max(surplus, 0))])
    return widen(op, "x", x), widen(op, "y", y), ptr_x, ptr_y


def _pairs_shape(op: str, x: Tensor, *rest: Tensor) -> Tensor:
    _check(op, x, *rest[:3])
    return x.new_empty(2, torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _nearest_shape(x: Tensor, *rest: Tensor) -> Tensor:
    _check("nearest", x, *rest)
    return x.new_empty(x.shape[0], dtype=torch.int64)


_CLOUDS = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
define_opaque(
    f"knn({_CLOUDS}, int k=1, bool cosine=False, int num_workers=1) -> Tensor",
    _knn,
    lambda *arguments: _pairs_shape("knn", *arguments),
)
define_opaque(
    f"radius({_CLOUDS}, float r=1.0, int max_num_neighbors=32, int num_workers=1, "
    "bool ignore_same_index=False) -> Tensor",
    _radius,
    lambda *arguments: _pairs_shape("radius", *arguments),
)
define_opaque(f"nearest({_CLOUDS}) -> Tensor", _nearest, _nearest_shape)
