"""Times forward+backward of graph_attention on a ready plan, in sparse products of its graph."""

import warnings
from typing import Any

import torch
from cases import batches
from harness import command, measure, report
from torch import Tensor

from pyg_lib.ops import EdgePlan, graph_attention

HEADS, WIDTH = 4, 64


def graphs(share: float, device: torch.device) -> dict[str, tuple[int, Tensor]]:
    nodes, edge_index = batches.arxiv(share)
    edge_index = edge_index.to(device)
    hub = edge_index.clone()
    hub[1, : int(1_000_000 * share)] = 0
    return {"arxiv": (nodes, edge_index), "hub": (nodes, hub)}


def sparse_product(nodes: int, edge_index: Tensor) -> measure.Call:
    """The unit: torch's CSR product in float32, which is cuSPARSE's on a GPU."""
    destination, order = edge_index[1].sort(stable=True)
    ptr = torch.searchsorted(destination, torch.arange(nodes + 1, device=order.device))
    values = torch.rand(len(order), device=order.device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch calls CSR a beta.
        matrix = torch.sparse_csr_tensor(
            ptr.int(), edge_index[0, order].int(), values, (nodes, nodes)
        )
    x = torch.randn(nodes, HEADS * WIDTH, device=order.device)
    return lambda: matrix @ x


def step(score: Any, plan: EdgePlan, dtype: torch.dtype) -> measure.Call:
    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape, device=plan.device, dtype=dtype, requires_grad=True)

    rows = plan.size[0], HEADS, WIDTH
    query, key = (leaf(*rows[: 2 if score == "additive" else 3]) for _ in range(2))
    value, att = (key, leaf(HEADS, WIDTH)) if score == "gatv2" else (leaf(*rows), None)
    leaves, grad = [query, key, value if att is None else att], leaf(*rows).detach()
    return lambda: torch.autograd.grad(
        graph_attention(query, key, value, plan, score, att=att), leaves, grad
    )


def main() -> None:
    parser = command.parser(__doc__, ["additive", "gatv2", "dot"], scales=True)
    arguments = parser.parse_args()
    device = command.start(arguments)
    cases = graphs(command.share(arguments, device), device)

    unit = measure.microseconds(sparse_product(*cases["arxiv"]), device) / 1e3
    runs: dict[str, dict[str, float]] = {score: {} for score in arguments.suites}
    for name, (nodes, edge_index) in cases.items():
        plan = EdgePlan(edge_index, (nodes, nodes))
        for score, times in runs.items():
            for dtype in "float32", "bfloat16":
                call = step(score, plan, getattr(torch, dtype))
                times[f"{name}, {dtype}"] = measure.rough_microseconds(call, device) / 1e3

    card = measure.device_name(device)
    command.save(arguments.out / "attention.json", device, unit=unit, runs=runs)
    rows = [
        {"score": score} | {name: f"{ms:.2f} ({ms / unit:.1f})" for name, ms in times.items()}
        for score, times in runs.items()
    ]
    print(f"{card}, torch {torch.__version__}. In ms, and in units of {unit:.2f} ms.\n")
    print(report.markdown(rows))


if __name__ == "__main__":
    main()
