"""Times a training step with its batch, after each step of docs/guide.md."""

import contextlib
import copy
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_geometric.loader
from cases import models
from harness import command, report
from loader import DATABASE, MAG, Bench, Workload
from torch import Tensor
from torch_geometric.data import HeteroData

import pyg_lib.loader
from pyg_lib.nn import accelerate, only_seeds

MODELS = {"mag_sage": (MAG, models.mag_sage), "database_sage": (DATABASE, models.database_sage)}


def training(model: torch.nn.Module, work: Workload, way: str = "") -> Callable[[Any], object]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def loss_of(batch: HeteroData) -> Tensor:
        seeds, count = batch[work.seed_type], batch[work.seed_type].batch_size
        with only_seeds(model, batch) if way == "only_seeds" else contextlib.nullcontext():
            out = model(batch.x_dict, batch.edge_index_dict)[work.seed_type]
        return torch.nn.functional.cross_entropy(out[:count], seeds.y[:count])

    def step(batch: HeteroData) -> None:
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()

    return pyg_lib.loader.ReplayedStep(loss_of, model, optimizer) if way == "replayed" else step


def with_workers(bench: Bench, work: Workload, model: torch.nn.Module, workers: int) -> float:
    step, is_gpu = training(copy.deepcopy(model), work), bench.device.type == "cuda"
    options = {"persistent_workers": True, "pin_memory": is_gpu} if workers else {}
    taken = bench.milliseconds(
        bench.nodes(torch_geometric.loader, work, num_workers=workers, **options),
        lambda batch: step(batch.to(bench.device, non_blocking=True)),
    )
    gc.collect()  # PyG's loader is in a cycle, and its workers would outlive it.
    return taken


def steps(
    bench: Bench, work: Workload, stock: torch.nn.Module, workers: list[int]
) -> Iterator[tuple[str, float]]:
    """Each keeps those before it, except that a padded batch rules out `only_seeds`."""

    def on_pygs_loader(model: torch.nn.Module) -> float:
        return min(with_workers(bench, work, model, count) for count in workers)

    def on_ours(way: str = "", autocasts: bool = False) -> float:
        model = accelerate(copy.deepcopy(stock))
        if autocasts:
            model.forward = torch.autocast(bench.device.type, torch.bfloat16)(model.forward)
        loader = bench.nodes(pyg_lib.loader, work, device=bench.device, pad=way == "replayed")
        return bench.milliseconds(loader, training(model, work, way))

    yield "stock", on_pygs_loader(stock)
    yield "accelerate", on_pygs_loader(accelerate(copy.deepcopy(stock)))
    yield "our loader", on_ours()
    yield "only_seeds", on_ours("only_seeds")
    yield "autocast", on_ours("only_seeds", autocasts=True)
    if bench.device.type == "cuda":
        yield "replay", on_ours("replayed", autocasts=True)
        yield "replay in float32", on_ours("replayed")


def main() -> None:
    parser = command.parser(__doc__, list(MODELS), scales=True)
    parser.add_argument("--steps", type=int, default=40, help="batches in an epoch")
    workers = [each for each in (0, 8) if each < (os.cpu_count() or 1)]
    parser.add_argument("--workers", type=int, nargs="+", default=workers, help="for PyG to try")
    arguments = parser.parse_args()
    device = command.start(arguments)
    share = command.share(arguments, device)
    bench = Bench(device, share, arguments.steps)

    runs: dict[str, dict[str, float]] = {}
    rows: dict[str, dict[str, str]] = {}
    for name in arguments.suites:
        work, make_case = MODELS[name]
        model = make_case(min(share, command.CPU_SHARE)).model  # Its batch only gives the schema.
        runs[name] = times = dict(steps(bench, work, model.to(device), arguments.workers))
        for step, ms in times.items():
            rows.setdefault(step, {"after": step})[name] = f"{ms:.1f} ({times['stock'] / ms:.1f}×)"
    results = command.save(arguments.out / "steps.json", device, runs=runs)
    print(f"{results['device']}, torch {results['torch']}. A step of Adam with its batch, in ms.")
    print(f"PyG's loader has the best of {arguments.workers} workers.\n")
    print(report.markdown(list(rows.values())))


if __name__ == "__main__":
    main()
