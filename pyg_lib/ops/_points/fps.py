"""Farthest point sampling."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime.checks import count_segments
from pyg_lib._runtime.dispatch import define_opaque
from pyg_lib.ops._points.arguments import as_matrix, read_offsets, widen


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    """Samples each example by always taking the point that is farthest from those already taken.

    Args:
        src: The points, [N, D] or [N].
        ptr: The offsets of the examples, [B + 1].
        ratio: An example of n points gives `ceil(n * ratio)`. A count that only the rounding of
            `ratio` lifts above a whole number is that number: 732 points at 100 / 732 give 100.
        random_start: Whether an example starts at a random point, and not at its first. That
            follows `torch.manual_seed`.

    Returns:
        Distinct rows of `src`, example after example, in the order taken. Ties go to the lowest.

    Raises:
        RuntimeError: If a point is not finite, `ratio` is outside (0, 1], or `ptr` holds no
            non-decreasing offsets from 0 to N.

    Examples:
        >>> src = torch.tensor([0.0, 1.0, 4.0, 9.0])
        >>> fps(src, torch.tensor([0, 4]), ratio=0.75, random_start=False)
        tensor([0, 3, 2])
    """
    return torch.ops.pyg.fps(src, ptr, ratio, random_start)


def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    points = widen("fps", "src", _check(src, ptr, ratio))
    ptr = read_offsets("fps", "ptr", ptr.cpu(), "src", points)
    if len(points) == 0:
        return src.new_empty(0, dtype=torch.int64)
    if not (is_finite := points.isfinite()).all():
        row = int((~is_finite).nonzero()[0, 0])
        raise RuntimeError(f"fps: 'src' must be finite, but src[{row}] is {src[row].tolist()}")

    sizes, starts = ptr.diff(), ptr[:-1]
    if random_start:
        starts = starts + torch.randint_like(sizes, 1 << 62) % sizes.clamp(min=1)
    out_ptr = torch.cat([ptr[:1], _count_samples(sizes, ratio).cumsum(0)])
    return kernels_for(points).points.farthest_points(points, ptr, out_ptr, starts)


def _count_samples(sizes: Tensor, ratio: float) -> Tensor:
    """A share that only rounding lifts above a whole number, even float32's, is that number."""
    shares = sizes.double() * ratio
    return (shares * (1 - 2**-23)).ceil().maximum(shares.round()).long()


def _check(src: Tensor, ptr: Tensor, ratio: float) -> Tensor:
    count_segments("fps", "ptr", ptr)
    if not 0 < ratio <= 1:
        raise RuntimeError(f"fps: 'ratio' must lie in (0, 1], but it is {ratio}")
    return as_matrix("fps", "src", src)


def _shape(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    _check(src, ptr, ratio)
    return src.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


define_opaque(
    "fps(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor",
    _fps,
    _shape,
    is_random=True,
)
