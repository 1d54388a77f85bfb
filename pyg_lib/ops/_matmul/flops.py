"""What `torch.utils.flop_counter` counts for the products: two for each multiply-add."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
import wrapt

Shape = torch.Size


def _rows_times_weights(x: Shape, _: Shape, weight: Shape, *rest: Any) -> int:
    return math.prod(x) * weight[2]


def _outer(a: Shape, _: Shape, b: Shape, *rest: Any) -> int:
    return math.prod(a) * b[1]


def _pairwise(lefts: list[Shape], rights: list[Shape], *rest: Any) -> int:
    return sum(math.prod(left) * right[1] for left, right in zip(lefts, rights, strict=True))


def _pairs_times_weights(
    weight: Shape, rows: Shape, _: Shape, destination: Shape, *rest: Any
) -> int:
    return destination[0] * weight[1] * weight[2]


# From the shapes of the arguments. A symmetric product counts whole, as torch's own form would.
_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    "_segment_matmul": _rows_times_weights,
    "_typed_matmul": _rows_times_weights,
    "segment_outer": _outer,
    "_segment_outer_and_sums": _outer,
    "_typed_outer": _outer,
    "_typed_outer_and_sums": _outer,
    "_grouped_matmul": _pairwise,
    "_grouped_outer": _pairwise,
    "_matmul_into_destinations": _pairs_times_weights,
    "_matmul_into_pairs": _pairs_times_weights,
    "_outer_into_relations": lambda x, out, *_: math.prod(x) * out[1],
    "_block_matmul": lambda weight, x, *_: math.prod(x) * weight[3],
    "_block_matmul_back": lambda weight, out, *_: math.prod(out) * weight[2],
    "_block_outer": lambda x, out, *_: math.prod(x) * out[2],
    "segment_syrk": lambda x, _: math.prod(x) * x[1],
    "_batched_syrk": lambda a, *_: math.prod(a) * a[1],
}


def _count(multiply_adds: Callable[..., int], *shapes: Any, out_shape: Any) -> int:
    return 2 * multiply_adds(*shapes)


def _register(flop_counter: ModuleType) -> None:
    for name, multiply_adds in _MULTIPLY_ADDS.items():
        flop_counter.register_flop_formula(getattr(torch.ops.pyg, name))(
            partial(_count, multiply_adds)
        )


def register_when_imported() -> None:
    """Importing the counter would import Triton."""
    wrapt.register_post_import_hook(_register, "torch.utils.flop_counter")
