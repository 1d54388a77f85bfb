"""Several reductions of the same rows at once."""

import torch
from torch import Tensor

from pyg_lib.ops._reduce.grouping import by_index

_OP = "fused_scatter_reduce"
_REDUCTIONS = ("sum", "mean", "min", "max")


def fused_scatter_reduce(
    inputs: Tensor, index: Tensor, dim_size: int, reduce_list: list[str]
) -> Tensor:
    """Reduces `inputs` [N, F] by `index` [N], in one block of F columns for each reduction.

    Args:
        inputs: Floating-point rows.
        index: Each row's slot.
        dim_size: The number of slots. An empty one is 0.
        reduce_list: Distinct names among "sum", "mean", "min" and "max".

    Returns:
        [dim_size, len(reduce_list) * F]
    """
    if inputs.dim() != 2 or not inputs.is_floating_point() or index.shape != inputs.shape[:1]:
        raise RuntimeError(
            f"{_OP}: 'inputs' must be floating-point [N, F] and 'index' [N], but they are "
            f"{inputs.dtype} {list(inputs.shape)} and {list(index.shape)}"
        )
    if len(set(reduce_list) & set(_REDUCTIONS)) != len(reduce_list):
        raise ValueError(
            f"{_OP}: 'reduce_list' must hold distinct names among {_REDUCTIONS}, but it is "
            f"{reduce_list}"
        )

    grouping = by_index(_OP, inputs, index, 0, None, dim_size)
    blocks = [inputs.new_empty(grouping.size, 0)]
    for how in reduce_list:
        if how in ("sum", "mean"):
            blocks.append(grouping.sum(inputs) if how == "sum" else grouping.mean(inputs))
        else:
            blocks.append(grouping.extreme_value(inputs, how == "max"))
    return torch.cat(blocks, dim=1)
