"""Times the typed products beside torch's alternatives and the hardware's floor."""

import functools
from collections.abc import Callable, Iterator

import torch
from cases import workloads
from harness import command, measure, report, runs
from tqdm import tqdm

import pyg_lib

SUITES = ("shapes", "widths", "random", "scaling", "grouped")


def plan(
    suite: str, device: torch.device, seed: int
) -> Iterator[tuple[str, Callable[..., runs.Record]]]:
    """A suite's workloads by name, each waiting for its precision. A CPU gets smaller ones."""
    on_gpu = device.type == "cuda"
    if suite == "grouped":
        pairs = workloads.pairs(64, 2000 if on_gpu else 200)
        yield "64 pairs", functools.partial(runs.run_pairs, pairs, device)
        return
    chosen = {
        "shapes": [*workloads.LARGE, workloads.MINIBATCH] if on_gpu else workloads.CPU,
        "widths": workloads.width_sweep(1 << (28 if on_gpu else 21)),
        "random": workloads.drawn(*((12, 1 << 28) if on_gpu else (4, 1 << 21)), seed),
        "scaling": workloads.scaling_sweep(*((1 << 21, 64) if on_gpu else (1 << 16, 16))),
    }
    for workload in chosen[suite]:
        run = functools.partial(runs.run_segments, workload, device, with_peers=suite != "scaling")
        yield workload.name, run


def main() -> None:
    parser = command.parser(__doc__, SUITES)
    parser.add_argument(
        "--precisions", nargs="+", choices=list(measure.DTYPES), help="default: all; fp32 on a CPU"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    arguments = parser.parse_args()
    device = command.start(arguments)
    on_gpu = device.type == "cuda"
    precisions = arguments.precisions or (list(measure.DTYPES) if on_gpu else ["fp32"])

    found: runs.Record = {
        "backend": pyg_lib.backend(device).name,
        "bandwidth": measure.copy_bandwidth(device),
        "rates": {precision: measure.matmul_rate(device, precision) for precision in precisions},
        "autograd": measure.autograd_microseconds(device),
        "runs": [],
    }
    jobs = [
        (s, p, *job)
        for s in arguments.suites
        for p in precisions
        for job in plan(s, device, arguments.seed)
    ]
    for suite, precision, name, run in (progress := tqdm(jobs, leave=False)):
        progress.set_description(f"{name}, {precision}")
        found["runs"].append(
            {"suite": suite, "name": name, "precision": precision} | run(precision)
        )

    results = command.save(arguments.out / "matmul.json", device, **found)
    print(report.tables(results))
    print(f"\nThe results are in {arguments.out}.")


if __name__ == "__main__":
    main()
