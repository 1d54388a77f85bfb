"""Searches among points, and splines.

Points are float32 or float64 matrices of fewer than 2**31 rows. Offsets and starts are valid,
contiguous int64 vectors on the CPU, wherever the points are.
"""

from typing import Protocol

from torch import Tensor

from pyg_lib._kernels.types.own_row import OwnRow


class Points(Protocol):
    def neighbors(
        self,
        x: Tensor,
        y: Tensor,
        ptr_x: Tensor,
        ptr_y: Tensor,
        k: int,
        r: float | None,
        own_row: OwnRow,
    ) -> Tensor:
        """Pairs each row of `y` with its `k` nearest rows of `x`, by distance and then index.

        A NaN distance counts as infinite. With `r`, only rows nearer than that count. Its square
        must not vanish, unless `k` is 0.
        """

    def farthest_points(self, x: Tensor, ptr: Tensor, out_ptr: Tensor, starts: Tensor) -> Tensor:
        """Each example's share of `out_ptr`: its start, then always the farthest other row."""


class Spline(Protocol):
    def basis(
        self, pseudo: Tensor, sizes: Tensor, spans: Tensor, degree: int
    ) -> tuple[Tensor, Tensor]:
        """The products of B-splines at valid coordinates, and their control points."""
