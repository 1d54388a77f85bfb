"""The arguments that the training examples share."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from graph_folder import FolderError

Data = TypeVar("Data")


def make_parser(description: str | None, epochs: int, hidden: int = 16) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("folder", type=Path, help="holds the graph: see docs/example.md")
    parser.add_argument("--device", type=usable_device, default=device, help="where to train")
    parser.add_argument("--seed", type=seed, default=0, help="seed of all random choices")
    parser.add_argument("--epochs", type=positive(int), default=epochs, help="passes over train")
    parser.add_argument("--hidden", type=positive(int), default=hidden, help="hidden units")
    parser.add_argument("--lr", type=positive(float), default=0.01, help="learning rate")
    return parser


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be positive, but it is {text}")
        return kind(text)

    return positive_number


def not_negative(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must not be negative, but it is {text}")
        return kind(text)

    return number


def seed(text: str) -> int:
    torch.Generator().manual_seed(int(text))  # argparse reports its ValueError.
    return int(text)


def usable_device(name: str) -> torch.device:
    """A bare "cuda" stays without a number, so that each rank can still choose its GPU."""
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError) as error:  # A torch built without CUDA asserts.
        cause = str(error).splitlines()[0]
        raise argparse.ArgumentTypeError(f"cannot use {name!r}: {cause:.200}") from error
    return torch.device(name)


def read_or_exit(read: Callable[[Path], Data], folder: Path) -> Data:
    try:
        return read(folder)
    except FolderError as error:
        sys.exit(f"error: {error}")


def exit_if_diverged(loss: float) -> None:
    if not math.isfinite(loss):
        sys.exit(f"error: training has diverged, and the loss is {loss}; try a lower --lr")
