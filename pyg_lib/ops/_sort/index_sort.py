"""A stable sort of integers."""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._runtime import vmap
from pyg_lib._runtime.checks import check_ids
from pyg_lib._runtime.dispatch import Operator


def index_sort(inputs: Tensor, max_value: int | None = None) -> tuple[Tensor, Tensor]:
    """Sorts a vector of integers, keeping equal ones in their order.

    Args:
        inputs: The keys, [N]. Off the CPU, anything that `torch.sort` takes.
        max_value: Not needed: the sort finds the keys' range itself.

    Returns:
        The keys in ascending order, and their positions in `inputs` as int64.

    Raises:
        RuntimeError: If `inputs` is on the CPU and is no vector of integers.

    Examples:
        >>> index_sort(torch.tensor([5, 2, 5, 1]))
        (tensor([1, 2, 5, 5]), tensor([3, 1, 0, 2]))
    """
    if not inputs.is_cpu:
        values, order = torch.sort(inputs, stable=True)
        return values, order
    return torch.ops.pyg.index_sort(inputs)


class _IndexSort(Operator):
    def check(self, keys: Tensor, _: int | None = None) -> None:
        check_ids("index_sort", "inputs", keys, ("keys",))

    def run(self, keys: Tensor, _: int | None = None) -> tuple[Tensor, Tensor]:
        return kernels_for(keys).sort.stable_sort(keys)

    def allocate(self, keys: Tensor, _: int | None = None) -> tuple[Tensor, Tensor]:
        return keys.new_empty(keys.shape), keys.new_empty(keys.shape, dtype=torch.int64)


_IndexSort("index_sort(Tensor indices, int? max=None) -> (Tensor, Tensor)").batch_with(
    vmap.one_by_one
)
