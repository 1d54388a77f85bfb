"""Keeps the gradients None that separate calls for each output would leave None."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from pyg_lib.ops._aggregate.flat_graph import join
from pyg_lib.ops._aggregate.joined import Join, Parts


class Outputs:
    """As `Parts`, for operands of any length that may each reach several outputs."""

    def __init__(self, count: int) -> None:
        self.count, self.used = count, set[int]()

    def cat(self, tensors: Sequence[Tensor], reaches: Sequence[Iterable[int]]) -> Tensor:
        """Each tensor reaches at least one output."""
        if self.count == 1:
            return join(tensors)
        return Join.apply(self.used, reaches, *tensors)

    def split(self, result: Tensor, rows: list[int]) -> Sequence[Tensor]:
        """The outputs share its memory, so no op may have saved it for backward."""
        if self.count == 1:
            return (result,)
        parts = Parts(rows)
        parts.used, parts.trained = self.used, set(range(self.count))
        return parts.split(result)
