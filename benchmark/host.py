"""Times forward+backward of tiny products, where all the time is the host's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from harness import command, measure, report
from torch import Tensor

from pyg_lib import ops

ROWS, TYPES, WIDTH, PAIRS = 32, 4, 16, 64
Op = Callable[..., Tensor | Sequence[Tensor]]


def random_graph(device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.randint(ROWS, (2, ROWS)).to(device), torch.randint(TYPES, (ROWS,)).to(device)


def cases(device: torch.device) -> Iterator[tuple[str, Op, list[Tensor]]]:
    def leaves(*shape: int, count: int = 1) -> list[Tensor]:
        return [torch.randn(shape, device=device, requires_grad=True) for _ in range(count)]

    typed = leaves(ROWS, WIDTH) + leaves(TYPES, WIDTH, WIDTH)
    ptr = torch.arange(0, ROWS + 1, ROWS // TYPES, device=device)
    edges, types = random_graph(device)
    plan = ops.RelationPlan(edges, types, TYPES, (ROWS, ROWS))
    yield "segment_matmul", lambda x, w: ops.segment_matmul(x, ptr, w), typed
    yield "typed_matmul, sort included", lambda x, w: ops.typed_matmul(x, types, w), typed
    yield "relational_matmul", lambda x, w: ops.relational_matmul(x, plan, w), typed
    pairs = leaves(ROWS // TYPES, WIDTH, count=PAIRS) + leaves(WIDTH, WIDTH, count=PAIRS)

    def grouped(*tensors: Tensor) -> list[Tensor]:
        return ops.grouped_matmul(list(tensors[:PAIRS]), list(tensors[PAIRS:]))

    yield f"grouped_matmul, {PAIRS} pairs", grouped, pairs


def allocating_twin(op: Op, leaves: list[Tensor]) -> Op:
    """An `autograd.Function` that only allocates the results and gradients of `op`."""
    result, like = op(*leaves), leaves[0].detach()
    shapes = [tuple(out.shape) for out in ([result] if isinstance(result, Tensor) else result)]
    grad_shapes = [tuple(leaf.shape) for leaf in leaves]

    class Allocate(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *_: Tensor) -> Tensor | tuple[Tensor, ...]:
            return (
                like.new_empty(*shapes[0])
                if len(shapes) == 1
                else tuple([like.new_empty(*shape) for shape in shapes])
            )

        @staticmethod
        def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, ...]:
            return tuple([like.new_empty(*shape) for shape in grad_shapes])

    return Allocate.apply


def step_of(op: Op, leaves: list[Tensor]) -> measure.Call:
    result = op(*leaves)
    grads = [torch.ones_like(out) for out in ([result] if isinstance(result, Tensor) else result)]
    return lambda: torch.autograd.grad(op(*leaves), leaves, grads)


def races(device: torch.device) -> Iterator[tuple[str, measure.Call, measure.Call]]:
    """Each call beside its empty `Function`. Planning has that of `segment_matmul`."""
    twins = []
    for name, op, leaves in cases(device):
        twins.append(step_of(allocating_twin(op, leaves), leaves))
        yield name, step_of(op, leaves), twins[-1]
    graph = random_graph(device)
    yield "RelationPlan", lambda: ops.RelationPlan(*graph, TYPES, (ROWS, ROWS)), twins[0]


def main() -> None:
    device = command.start(command.parser(__doc__).parse_args())
    rows = []
    for name, ours, empty in races(device):
        row = {
            "op": name,
            "µs": f"{measure.microseconds(ours, device):,.0f}",
            "empty `Function`, µs": f"{measure.microseconds(empty, device):,.0f}",
        }
        for column, context in ("ratio", nullcontext()), ("under `torch.device`", device):
            with context:
                row[column] = f"{measure.ratio(ours, empty, device):.2f}"
        rows.append(row)
    print(f"{measure.device_name(device)}, torch {torch.__version__}\n")
    print(report.markdown(rows))


if __name__ == "__main__":
    main()
