"""An infinity or NaN in any operand of any product gives what a loop in float64 gives."""

import pytest
import torch
from oracle import (
    loop_matmul,
    loop_outer,
    loop_relational,
    loop_typed,
    offsets,
    random_edges,
    shuffled_types,
    with_gradients,
)

from pyg_lib import ops

# Even, since torch's bfloat16 product on some CPUs pads an odd sum with the next row times zero.
SIZES = [700, 0, 6, 1500]


def products(device, k, m):
    """By name: the op, its loop, and the shapes of the operands."""
    rows, count = sum(SIZES), len(SIZES)
    ptr, types = offsets(SIZES, device), shuffled_types(SIZES, device)
    edges = random_edges(rows, count, (rows, rows), device)
    plan = ops.RelationPlan(*edges, count, (rows, rows))
    typed = [(rows, k), (count, k, m), (count, m)]
    return {
        "segment_matmul": (
            lambda x, w, b: ops.segment_matmul(x, ptr, w, b),
            lambda x, w, b: loop_matmul(x, ptr, w, b),
            typed,
        ),
        "typed_matmul": (
            lambda x, w, b: ops.typed_matmul(x, types, w, b),
            lambda x, w, b: loop_typed(x, types, w, b),
            typed,
        ),
        "grouped_matmul": (
            lambda x, w, b: torch.cat(ops.grouped_matmul(x.split(SIZES), w.unbind(), b.unbind())),
            lambda x, w, b: loop_matmul(x, ptr, w, b),
            typed,
        ),
        "relational_matmul": (
            lambda x, w: ops.relational_matmul(x, plan, w),
            lambda x, w: loop_relational(x, *edges, rows, w),
            typed[:2],
        ),
        "segment_syrk": (
            lambda x: ops.segment_syrk(x, ptr),
            lambda x: loop_outer(x, ptr, x),
            typed[:1],
        ),
        "batched_syrk": (
            lambda a, c: ops.batched_syrk(a, c + c.mT, 2, 3, 4),
            lambda a, c: 2 * a @ a.mT + 3 * (c + c.mT) + 4 * torch.eye(k, device=device),
            [(count, k, m), (count, k, k)],
        ),
    }


def signs(tensor):
    """0 for a number, 1 for inf, -1 for -inf and 2 for NaN."""
    return tensor.where(~tensor.isfinite(), 0).nan_to_num(2, 1, -1).int()


@pytest.mark.parametrize(("k", "m"), [(6, 10), (72, 136)])
@pytest.mark.parametrize("name", products("cpu", 1, 1))
def test_every_operand(anywhere, precision, name, k, m):
    if anywhere.type == "cpu" and (k > 6 or precision.name in ("fma", "tf32")):
        pytest.skip("only a GPU has other kernels for this")
    op, loop, shapes = products(anywhere, k, m)[name]
    # Sums of edges before a product, and symmetric gradients, meet infinities in another order.
    is_plain = name in ("segment_matmul", "typed_matmul", "grouped_matmul")
    shapes = [*shapes, loop(*(torch.zeros(s, device=anywhere).double() for s in shapes)).shape]
    for victim in range(len(shapes) - (not is_plain)):
        # These have low halves of zero, which 3xTF32 would multiply by the infinity.
        tensors = [torch.randint(int(not is_plain), 3, s, device=anywhere) / 16 for s in shapes]
        tensors[victim].view(-1)[torch.randint(tensors[victim].numel(), (12,))] = torch.tensor(
            [torch.inf] * 6 + [-torch.inf] * 5 + [torch.nan], device=anywhere
        )
        ours, exact = (
            with_gradients(
                f, [t.to(dtype, copy=True).requires_grad_() for t in tensors[:-1]], tensors[-1]
            )
            for f, dtype in ((op, precision.dtype), (loop, torch.float64))
        )
        for actual, expected in zip(ours if is_plain else ours[:1], exact, strict=False):
            assert torch.equal(signs(actual), signs(expected))
            precision.assert_close(actual.nan_to_num(0, 0, 0), expected.nan_to_num(0, 0, 0))
