"""Times the ops other than the typed products, beside the best form in plain torch or SciPy."""

import importlib
from pathlib import Path
from typing import Any

import torch
from harness import command, measure, report
from harness.op_case import OpCase
from tqdm import tqdm

SUITES = ("reductions", "points", "symmetric", "assembly", "links", "weights")


def run(case: OpCase, device: torch.device, bandwidth: float) -> dict[str, Any]:
    """Times in µs."""
    peers = {name: measure.rough_microseconds(call, device) for name, call in case.peers.items()}
    floor = None if case.moved_bytes is None else case.moved_bytes / bandwidth
    ours = measure.rough_microseconds(case.ours, device)
    best = min(peers, key=peers.__getitem__)
    speed_up = peers[best] / ours
    if speed_up < 2:  # Close enough for a machine's drift to matter.
        speed_up = measure.ratio(case.peers[best], case.ours, device)
    return {"name": case.name, "ours": ours, "peers": peers, "floor": floor, "speed_up": speed_up}


def row(result: dict[str, Any]) -> dict[str, str]:
    ours, peers, floor = result["ours"], result["peers"], result["floor"]
    best = min(peers, key=peers.get)
    return {
        "op": result["name"],
        "pyg_lib": f"{ours:,.0f}",
        "over the floor": "" if floor is None else f"{ours / floor:.2f}",
        "best peer": f"{peers[best]:,.0f} ({best})",
        "speed-up": f"{result['speed_up']:.2f}",
    }


def main() -> None:
    parser = command.parser(__doc__, SUITES)
    parser.add_argument("--match", default="", help="only the cases with this in their name")
    parser.add_argument("--edges", type=Path, help="the graph, as layers.py reads it")
    arguments = parser.parse_args()
    device = command.start(arguments)

    bandwidth = measure.copy_bandwidth(device)
    inputs = {suite: [arguments.edges] for suite in ("assembly", "links", "weights")}
    cases = (
        case
        for suite in arguments.suites
        for case in importlib.import_module(f"cases.{suite}").cases(device, *inputs.get(suite, []))
        if arguments.match in case.name
    )
    runs = [run(case, device, bandwidth) for case in tqdm(cases, leave=False)]
    if not runs:
        parser.error(f"no case has {arguments.match!r} in its name")
    results = command.save(arguments.out / "ops.json", device, runs=runs)
    print(f"{results['device']}, torch {results['torch']}: {bandwidth / 1e3:,.0f} GB/s.")
    print("Times are in µs.\n")
    print(report.markdown([row(result) for result in runs]))


if __name__ == "__main__":
    main()
