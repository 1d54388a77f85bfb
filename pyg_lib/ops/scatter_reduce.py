"""Several reductions of the same rows at once."""

import torch
from torch import Tensor

from pyg_lib.ops._reduce.grouping import by_index

_OP = "fused_scatter_reduce"
_REDUCTIONS = ("sum", "mean", "min", "max")


def fused_scatter_reduce(
    inputs: Tensor, index: Tensor, dim_size: int, reduce_list: list[str]
) -> Tensor:
    """Several reductions of the same rows, side by side.

        cat([scatter(inputs, index, 0, None, dim_size, reduce) for reduce in reduce_list], dim=1)

    Args:
        inputs: Floating-point rows, [N, F].
        index: Each row's slot, [N].
        dim_size: The number of slots. An empty one is 0.
        reduce_list: R distinct names among `"sum"`, `"mean"`, `"min"` and `"max"`.

    Returns:
        The reductions, [dim_size, R * F].

    Raises:
        RuntimeError: If an index names no slot, or a shape, dtype or device does not fit.
        ValueError: For an unknown or repeated name.

    Examples:
        >>> inputs, index = torch.tensor([[2.0], [4.0], [7.0]]), torch.tensor([0, 1, 0])
        >>> fused_scatter_reduce(inputs, index, 2, ["sum", "max"]).tolist()
        [[9.0, 7.0], [4.0, 4.0]]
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
