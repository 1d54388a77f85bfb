"""The command line that the benchmarks share."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from harness import measure

CPU_SHARE = 0.02


def parser(
    description: str | None, suites: Sequence[str] = (), scales: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    if suites:
        parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
    if scales:
        parser.add_argument(
            "--share", type=float, help=f"of the sizes; {CPU_SHARE} on a CPU, else 1"
        )
    parser.add_argument(
        "--out", type=Path, default=Path("build/benchmark"), help="folder for the results"
    )
    return parser


def start(arguments: argparse.Namespace) -> torch.device:
    """Makes the folder, selects the device and fixes the seed."""
    device = torch.device(arguments.device)
    arguments.out.mkdir(parents=True, exist_ok=True)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    torch.manual_seed(0)
    return device


def share(arguments: argparse.Namespace, device: torch.device) -> float:
    return arguments.share or (1 if device.type == "cuda" else CPU_SHARE)


def save(file: Path, device: torch.device, **found: Any) -> dict[str, Any]:
    """Writes what a script has `found` as JSON, after what it ran on, and returns both."""
    results = {"device": measure.device_name(device), "torch": torch.__version__, **found}
    file.write_text(json.dumps(results, indent=1))
    return results
