"""Products of gathered rows."""

from collections.abc import Callable

from torch import Tensor

from pyg_lib._kernels.layout import by_rows
from pyg_lib._kernels.native.matmul import Call
from pyg_lib._runtime.dtypes import wide_dtype

NarrowIds = Callable[[Tensor, Tensor | None, tuple[int, int, int]], tuple[Tensor, Tensor]]


class Triples:
    def __init__(self, call: Call, narrow_ids: NarrowIds) -> None:
        self.call, self._narrow_ids = call, narrow_ids

    def narrow_ids(
        self, edge_index: Tensor, edge_type: Tensor | None, counts: tuple[int, int, int]
    ) -> tuple[Tensor, Tensor]:
        return self._narrow_ids(edge_index, edge_type, counts)

    def dots(
        self,
        a: Tensor,
        a_ids: Tensor,
        b: Tensor,
        b_ids: Tensor,
        c: Tensor | None,
        c_ids: Tensor | None,
    ) -> Tensor:
        out = a.new_empty(a_ids.shape, dtype=wide_dtype(a.dtype))
        third = None if c is None else by_rows(c)
        self.call("triple_dots", a, by_rows(a), a_ids, by_rows(b), b_ids, third, c_ids, out)
        return out

    def sums(
        self,
        weights: Tensor | None,
        a: Tensor,
        a_ids: Tensor,
        b: Tensor | None,
        b_ids: Tensor | None,
        ids: Tensor,
        count: int,
    ) -> Tensor:
        out = a.new_empty(count, a.shape[1])
        weights = None if weights is None else weights.contiguous()
        second = None if b is None else by_rows(b)
        self.call("triple_sums", a, weights, by_rows(a), a_ids, second, b_ids, ids, out)
        return out
