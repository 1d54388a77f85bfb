"""Times forward+backward of whole models: stock, under torch.compile, and after accelerate."""

import contextlib
import copy
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch
import torch_geometric.backend
from cases import layers, models
from harness import chart, command, measure, report
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from pyg_lib.nn import accelerate

TOLERANCE = 1e-3  # Norm-wise. A ReLU that rounding switches moves a gradient by more than 1e-5.


def contenders(case: models.Case, compiles: bool) -> Iterator[tuple[str, torch.nn.Module]]:
    model = case.model
    yield "stock", model
    yield "accelerated", accelerate(copy.deepcopy(model))
    if case.hops:
        yield "with only_seeds", models.OnlySeeds(accelerate(copy.deepcopy(model)), case)
    if isinstance(model, models.Tables):
        grouped = accelerate(copy.deepcopy(model))
        grouped.group()
        yield "with grouped dicts", grouped
    if compiles:
        compiled = copy.deepcopy(model)
        compiled.compile()
        yield "torch.compile", compiled


def step(model: torch.nn.Module, case: models.Case, autocast: str | None = None) -> list[Tensor]:
    """`autocast` is a type of device."""
    model.zero_grad()
    with torch.autocast(autocast, torch.bfloat16) if autocast else contextlib.nullcontext():
        out = model(*case.inputs)
    outs = [out[case.seeds[0]][: case.seeds[1]]] if case.seeds else tree_leaves(out)
    del out
    torch.autograd.backward(outs, [each.detach() for each in outs])
    return outs


def outcome(model: torch.nn.Module, case: models.Case) -> list[Tensor | None]:
    found = [*step(model, case), *(parameter.grad for parameter in model.parameters())]
    return [each if each is None else each.detach().cpu() for each in found]


def outcome_in_float64(model: torch.nn.Module, case: models.Case) -> list[Tensor | None]:
    inputs = tree_map(lambda x: x.double() if x.is_floating_point() else x, case.inputs)
    return outcome(copy.deepcopy(model).double().eval(), case._replace(inputs=inputs))


# Or stock PyG's linear layers would take our kernels.
@patch.object(torch_geometric.backend, "use_segment_matmul", False)
def run(
    case: models.Case, device: torch.device, compiles: bool, autocasts: bool = False
) -> dict[str, dict[str, float]]:
    """For each contender, its time and, on a GPU, its memory.

    Each must give the stock results without autocast. Where `torch.compile` fails, it gets neither.
    """
    case = case._replace(inputs=tree_map(lambda tensor: tensor.to(device), case.inputs))
    results: dict[str, dict[str, float]] = {}
    expected = None
    case.model.to(device)
    for name, model in contenders(case, compiles):
        model.train(name == "torch.compile")  # Results are compared without dropout.
        try:
            found = outcome(model, case)
        except Exception as error:
            if name != "torch.compile":
                raise
            print(f"torch.compile fails: {error!r:.300}", file=sys.stderr)
            results[name] = {}
            continue
        expected = expected or found
        if name != "torch.compile":
            try:
                verify(name, found, expected)
            except AssertionError:  # Among few seeds, one ReLU that rounding switches is enough.
                verify(name, found[:1], expected[:1])
                verify(name, *(outcome_in_float64(each, case) for each in (model, case.model)))
        call = functools.partial(step, model.train(), case, device.type if autocasts else None)
        results[name] = {"ms": measure.rough_microseconds(call, device) / 1e3}
        model.zero_grad()
        if device.type == "cuda":
            results[name]["MiB"] = measure.peak_mebibytes(call, device)
    return results


def verify(name: str, found: list[Tensor | None], expected: list[Tensor | None]) -> None:
    # A softmax ignores the bias of its keys, whose gradient is then rounding error alone.
    noise = torch.finfo().eps * max(float(each.norm()) for each in expected if each is not None)
    for index, (actual, exact) in enumerate(zip(found, expected, strict=True)):
        if actual is None or exact is None:
            if actual is not exact:
                raise AssertionError(f"{name}: only one of the models gives gradient {index}")
        elif actual.norm() < noise and exact.norm() < noise:
            continue
        elif not (actual - exact).norm() <= TOLERANCE * exact.norm():
            raise AssertionError(f"{name}: result {index} is off by over {TOLERANCE}")


def cell(result: dict[str, float] | None, stock: dict[str, float]) -> str:
    if result is None:
        return ""
    if not result:
        return "fails"
    notes = [f"{stock['ms'] / result['ms']:.1f}×"] * (result is not stock)
    notes += [f"{result['MiB']:,.0f} MiB"] if "MiB" in result else []
    return f"{result['ms']:,.1f}" + (f" ({', '.join(notes)})" if notes else "")


def main() -> None:
    cases = models.cases(lambda: layers.knowledge_graph(arguments.edges))
    parser = command.parser(__doc__, list(cases), scales=True)
    parser.add_argument("--edges", type=Path, help="a graph for knowledge_sage, as in layers.py")
    parser.add_argument("--compile", action="store_true", help="add torch.compile: takes minutes")
    parser.add_argument("--autocast", action="store_true", help="time all models in bfloat16")
    arguments = parser.parse_args()
    device = command.start(arguments)
    share = command.share(arguments, device)

    options = device, arguments.compile, arguments.autocast
    runs = {name: run(cases[name](share), *options) for name in arguments.suites}
    file = arguments.out / ("models_autocast" if arguments.autocast else "models")
    results = command.save(file.with_suffix(".json"), device, runs=runs)
    chart.draw(results, file.with_suffix(".png"))
    columns = list(dict.fromkeys(name for row in runs.values() for name in row))
    rows = [
        {"model": name} | {column: cell(row.get(column), row["stock"]) for column in columns}
        for name, row in runs.items()
    ]
    unit = "ms, under bfloat16 autocast" if arguments.autocast else "ms"
    print(f"{results['device']}, torch {results['torch']}. Forward+backward in {unit}.\n")
    print(report.markdown(rows))


if __name__ == "__main__":
    main()
