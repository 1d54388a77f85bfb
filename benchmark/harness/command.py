"""The command line that the benchmarks share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch


def parser(description: str | None, suites: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    if suites:
        parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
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
