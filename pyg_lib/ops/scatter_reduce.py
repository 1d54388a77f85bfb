"""Several reductions of the same rows at once."""

import warnings

import torch
from torch import Tensor

from pyg_lib.ops._grouping import by_index

_OP = "fused_scatter_reduce"
_REDUCTIONS = ("sum", "mean", "min", "max")


def fused_scatter_reduce(
    inputs: Tensor, index: Tensor, dim_size: int, reduce_list: list[str]
) -> Tensor:
    """Reduces `inputs` [N, F] by `index` [N], in one block of F columns for each reduction.

    Args:
        inputs: Floating-point rows.
        index: Each row's slot.
        dim_size: The number of slots. An empty one is 0, as are a min of inf and a max of -inf.
        reduce_list: Distinct names among "sum", "mean", "min" and "max".

    Returns:
        [dim_size, len(reduce_list) * F]
    """
    # Callers of pyg-lib expect this kind of error.
    if inputs.dim() != 2 or not inputs.is_floating_point() or index.shape != inputs.shape[:1]:
        raise AssertionError(
            f"{_OP}: 'inputs' must be floating-point [N, F] and 'index' [N], but they are "
            f"{inputs.dtype} {list(inputs.shape)} and {list(index.shape)}"
        )
    if len(set(reduce_list) & set(_REDUCTIONS)) != len(reduce_list):
        raise AssertionError(
            f"{_OP}: 'reduce_list' must hold distinct names among {_REDUCTIONS}, but it is "
            f"{reduce_list}"
        )
    if len(reduce_list) < 2:
        warnings.warn(f"{_OP}: for fewer than two reductions, use `scatter`", stacklevel=2)

    grouping, blocks = (
        by_index(_OP, inputs, index, 0, None, dim_size),
        [inputs.new_empty(dim_size, 0)],
    )
    for how in reduce_list:
        if how in ("sum", "mean"):
            blocks.append(grouping.sum(inputs) if how == "sum" else grouping.mean(inputs))
        else:
            values = grouping.extreme_value(inputs, how == "max")
            blocks.append(
                values.masked_fill(values == (-torch.inf if how == "max" else torch.inf), 0)
            )
    return torch.cat(blocks, dim=1)
