"""Times a training step with its batch, after each step of docs/guide.md."""

import copy
import json
import os
from collections.abc import Iterator

import torch
from cases import models
from harness import command, measure, report
from loader import CPU_SHARE, DATABASE, MAG, Bench, Workload, training, with_workers

import pyg_lib.loader
from pyg_lib.nn import accelerate

MODELS = {"mag_sage": (MAG, models.mag_sage), "database_sage": (DATABASE, models.database_sage)}


def steps(bench: Bench, work: Workload, stock: torch.nn.Module) -> Iterator[tuple[str, float]]:
    """Each keeps those before it, except that a padded batch rules out `only_seeds`."""

    def on_pygs_loader(model: torch.nn.Module) -> float:
        return min(with_workers(bench, work, model, workers) for workers in bench.workers)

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


def main() -> None:
    parser = command.parser(__doc__, list(MODELS))
    parser.add_argument("--share", type=float, help=f"of the sizes; {CPU_SHARE} on a CPU, else 1")
    parser.add_argument("--steps", type=int, default=40, help="batches in an epoch")
    workers = [each for each in (0, 8) if each < (os.cpu_count() or 1)]
    parser.add_argument("--workers", type=int, nargs="+", default=workers, help="for PyG to try")
    arguments = parser.parse_args()
    device = command.start(arguments)
    share = arguments.share or (1 if device.type == "cuda" else CPU_SHARE)
    bench = Bench(device, share, arguments.steps, arguments.workers)

    runs: dict[str, dict[str, float]] = {}
    rows: dict[str, dict[str, str]] = {}
    for name in arguments.suites:
        work, make_case = MODELS[name]
        model = make_case(min(share, CPU_SHARE)).model  # Its own batch only gives it the schema.
        runs[name] = times = dict(steps(bench, work, model.to(device)))
        for step, ms in times.items():
            rows.setdefault(step, {"after": step})[name] = f"{ms:.1f} ({times['stock'] / ms:.1f}×)"
    results = {"device": measure.device_name(device), "torch": torch.__version__, "runs": runs}
    (arguments.out / "steps.json").write_text(json.dumps(results, indent=1))
    print(f"{results['device']}, torch {results['torch']}. A step of Adam with its batch, in ms.")
    print(f"PyG's loader has the best of {arguments.workers} workers.\n")
    print(report.markdown(list(rows.values())))


if __name__ == "__main__":
    main()
