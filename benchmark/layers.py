"""Times forward+backward of the accelerated layers beside PyG's, on its loop and on our ops."""

import copy
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch_geometric
from cases import layers as layer_cases
from cases import workloads
from cases.layers import Case
from harness import command, measure, report
from torch import Tensor
from tqdm import tqdm

from pyg_lib.nn import RGCNConv, accelerate

SUITES = ("linear", "rgcn", "hgt")
# Norm-wise against PyG's loop, whose bf16 gradients are rounded at each of many additions.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2}


def plan(
    suite: str, device: torch.device, edges: Path | None
) -> Iterator[tuple[str, Callable[[], Case]]]:
    if suite == "linear":
        on_gpu = device.type == "cuda"
        for precision in ("fp32", "bf16") if on_gpu else ("fp32",):
            for workload in [*workloads.LARGE[:4] * on_gpu, workloads.MINIBATCH]:
                arguments = workload, device, measure.DTYPES[precision]
                name = f"HeteroLinear, {workload.name}, {precision}"
                yield name, functools.partial(layer_cases.hetero_linear, *arguments)
    elif suite == "rgcn":
        graph = layer_cases.knowledge_graph(edges)
        name = f"RGCNConv, {len(graph.edge_type):,} edges of {graph.relations} relations"
        yield name, functools.partial(layer_cases.rgcn_conv, graph, device)
        yield (
            "The same with max",
            functools.partial(layer_cases.rgcn_conv, graph, device, aggr="max"),
        )
        yield (
            "Two of them, a whole step with Adam",
            functools.partial(layer_cases.classifier, graph, device),
        )
    else:
        yield "HGTConv", functools.partial(layer_cases.hgt_conv, device)


def run(case: Case, device: torch.device) -> dict[str, dict[str, float]]:
    """For each contender, its time, its distance from PyG's loop and, on a GPU, its memory."""
    contenders = {
        "PyG loop": (case.layer, False),
        "PyG on our ops": (case.layer, True),
        "accelerated": (accelerate(copy.deepcopy(case.layer)), False),
    }
    cached = copy.deepcopy(contenders["accelerated"][0])
    for module in cached.modules():
        if isinstance(module, RGCNConv):
            module.cached = True
            contenders["accelerated, cached"] = cached, False

    grads, expected, results = None, None, {}
    for name, (layer, use_ops) in contenders.items():
        torch_geometric.backend.use_segment_matmul = use_ops
        grads = grads or [torch.randn_like(out) for out in _tensors(layer(*case.inputs))]
        leaves = [x for x in _tensors(case.inputs[0]) if x.requires_grad] + [*layer.parameters()]
        step: Callable[[], Any] = functools.partial(_step, layer, case.inputs, leaves, grads)
        # The gradient of a bias is left out: PyG adds it up in bf16, where it stalls.
        checked = step()[: len(grads) + len(_tensors(case.inputs[0])) + 1]
        expected = expected or checked
        error = max(_distance(*pair) for pair in zip(checked, expected, strict=True))
        if name.startswith("accelerated") and not error < TOLERANCES[grads[0].dtype]:
            raise AssertionError(f"{name} is off by {error:.1e}")
        if case.labels is not None:  # On a copy, since the next contender may share the layer.
            step = _training(copy.deepcopy(layer), case.inputs, case.labels)
        results[name] = {"ms": measure.rough_microseconds(step, device) / 1e3, "error": error}
        if device.type == "cuda":
            results[name]["MiB"] = measure.peak_mebibytes(step, device)
        if device.type == "cuda" and name.startswith("accelerated"):
            with torch.autograd.set_multithreading_enabled(False):
                results[name]["one thread"] = measure.microseconds(step, device) / 1e3
    return results


def _step(
    layer: torch.nn.Module, inputs: tuple[Any, ...], leaves: list[Tensor], grads: list[Tensor]
) -> list[Tensor]:
    outs = _tensors(layer(*inputs))
    return [*(out.detach() for out in outs), *torch.autograd.grad(outs, leaves, grads)]


def _training(model: torch.nn.Module, inputs: tuple[Any, ...], labels: Tensor) -> measure.Call:
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(*inputs), labels).backward()
        optimizer.step()

    return step


def _tensors(value: Tensor | dict[str, Tensor]) -> list[Tensor]:
    return list(value.values()) if isinstance(value, dict) else [value]


def _distance(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


def _cell(result: dict[str, float] | None) -> str:
    if result is None:
        return ""
    notes = [f"{result['MiB']:,.0f} MiB"] if "MiB" in result else []
    notes += [f"{result['error']:.0%} off"] if result["error"] > max(TOLERANCES.values()) else []
    times = [result[key] for key in ("ms", "one thread") if key in result]
    time = " / ".join(f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in times)
    return f"{time} ({', '.join(notes)})" if notes else time


def main() -> None:
    parser = command.parser(__doc__, SUITES)
    parser.add_argument(
        "--edges",
        type=Path,
        help="a TSV of head, relation and tail ids; default: a random graph like FB15k-237",
    )
    arguments = parser.parse_args()
    device = command.start(arguments)

    jobs = [job for suite in arguments.suites for job in plan(suite, device, arguments.edges)]
    runs = {name: run(make(), device) for name, make in tqdm(jobs, leave=False)}
    results = command.save(arguments.out / "layers.json", device, runs=runs)

    contenders = list(dict.fromkeys(name for row in runs.values() for name in row))
    rows = [
        {"layer": name} | {contender: _cell(row.get(contender)) for contender in contenders}
        for name, row in runs.items()
    ]
    print(f"{results['device']}, torch {results['torch']}.")
    print("Forward+backward in ms / the same with autograd on one thread (peak memory).")
    print(f"An op that does nothing takes {measure.autograd_microseconds(device):.0f} µs.\n")
    print(report.markdown(rows))


if __name__ == "__main__":
    main()
