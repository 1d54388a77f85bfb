"""Finds the largest eigenvalues of the message passing in a fresh relational GCN layer."""

import argparse
import sys
from pathlib import Path

import torch
from command_line import positive, usable_device
from graph_folder import FolderError, read_edges
from scipy.sparse import bsr_array
from scipy.sparse.linalg import ArpackError, eigs
from torch import Tensor

from pyg_lib.ops import RelationPlan, assemble


def read_plan(folder: Path) -> RelationPlan:
    """Each relation also sends backwards."""
    edges, nodes, relations = read_edges(folder)
    ends, types = edges[[0, 2]], edges[1]
    both_ways = torch.cat([ends, ends.flip(0)], dim=1), torch.cat([types, types + len(relations)])
    return RelationPlan(*both_ways, 2 * len(relations), size=(len(nodes), len(nodes)))


def draw_weight(relations: int, width: int, seed: int) -> Tensor:
    """Each matrix keeps a vector's length, on average."""
    torch.manual_seed(seed)
    return torch.randn(relations, width, width, dtype=torch.float64) / width**0.5


def to_scipy(matrix: Tensor) -> bsr_array:
    """Shares the memory of a matrix on the CPU. CSR becomes blocks of one element."""
    matrix = matrix.cpu()
    blocks = (
        matrix.values() if matrix.layout == torch.sparse_bsr else matrix.values()[:, None, None]
    )
    parts = blocks.numpy(), matrix.col_indices().numpy(), matrix.crow_indices().numpy()
    return bsr_array(parts, shape=matrix.shape)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds the file edges")
    parser.add_argument("--device", type=usable_device, default="cpu", help="where to assemble")
    parser.add_argument("--width", type=positive(int), default=8, help="features of a node")
    parser.add_argument("--count", type=positive(int), default=6, help="eigenvalues to find")
    parser.add_argument("--restarts", type=positive(int), default=1000, help="before giving up")
    parser.add_argument("--seed", type=int, default=0, help="seed of the weights")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        plan = read_plan(args.folder).to(args.device)
        weight = draw_weight(plan.num_relations, args.width, args.seed).to(args.device)
        matrix = to_scipy(assemble(plan, weight, reduce="mean"))
    except (FolderError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    rows = matrix.shape[0]
    if args.count > rows - 2:
        sys.exit(f"error: SciPy finds {rows - 2} of {rows} eigenvalues at most, not {args.count}")
    print(f"{rows:,} × {rows:,}, with {matrix.nnz:,} stored values", flush=True)
    try:
        values = eigs(matrix, args.count, maxiter=args.restarts, return_eigenvectors=False)
    except ArpackError as error:
        sys.exit(
            f"error: {error}. The largest eigenvalues may lie too close together, as those of a "
            "long chain do. Try more --restarts or a larger --count"
        )
    for value in sorted(values, key=abs, reverse=True):
        print(f"{value:.6f} of modulus {abs(value):.6f}")


if __name__ == "__main__":
    main()
