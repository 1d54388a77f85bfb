"""Times the samplers on a random graph: the native kernels against the pure-torch path."""

import argparse
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from harness.measure import Call
from torch import Tensor

import pyg_lib
from pyg_lib import sampler
from pyg_lib.classes import CPUHashMap, CUDAHashMap

DEGREE, SEEDS, FANOUTS, WALK_LENGTH = 20, 1024, [15, 10, 5], 20


@dataclass
class Graph:
    rowptr: Tensor
    col: Tensor

    @classmethod
    def random(cls, nodes: int, device: torch.device) -> "Graph":
        """Both ends of each edge are uniform."""
        col = torch.randint(1, nodes + 1, (nodes * DEGREE,), device=device)
        return cls(col.bincount(minlength=nodes + 1).cumsum(0), col.random_(nodes))

    def nodes(self, count: int) -> Tensor:
        return torch.randperm(len(self.rowptr) - 1, device=self.col.device)[:count].clone()


def cases(graph: Graph) -> dict[str, Call]:
    rowptr, col = graph.rowptr, graph.col
    seeds, many = graph.nodes(SEEDS), graph.nodes(100 * SEEDS)
    weight = torch.rand(len(col), device=col.device)
    # An edge's time is its place among its node's edges, and the bound keeps the first 15.
    times = torch.arange(len(col), device=col.device) - rowptr[:-1].repeat_interleave(rowptr.diff())
    bound = torch.full_like(seeds, 14)

    def neighbors(**options: Any) -> Call:
        return lambda: sampler.neighbor_sample(rowptr, col, seeds, FANOUTS, **options)

    keys = graph.nodes(len(rowptr)) * 1009
    queries = col[: len(keys)] * 1009
    hash_map = CPUHashMap if col.is_cpu else CUDAHashMap
    return {
        "uniform": neighbors(),
        "disjoint": neighbors(disjoint=True),
        "weighted": neighbors(edge_weight=weight),
        "edge times": neighbors(edge_time=times, seed_time=bound, disjoint=True),
        "induced": neighbors(directed=False),
        "subgraph": lambda: sampler.subgraph(rowptr, col, many),
        "edge_sample": lambda: sampler.edge_sample(many, rowptr, factor=0.5),
        "random_walk": lambda: sampler.random_walk(rowptr, col, many, WALK_LENGTH),
        "node2vec": lambda: sampler.random_walk(
            rowptr, col, many[: 10 * SEEDS], WALK_LENGTH, 0.5, 2.0
        ),
        "hash map": lambda: hash_map(keys, 0).get(queries),
    }


def milliseconds(calls: list[Call], device: torch.device, repeats: int) -> list[float]:
    """The best time of each call. They take turns, so that a busy spell slows them alike."""
    synchronize = torch.get_device_module(device).synchronize
    best = [math.inf] * len(calls)
    for _ in range(repeats):
        for i, call in enumerate(calls):
            synchronize()
            start = time.perf_counter()
            call()
            synchronize()
            best[i] = min(best[i], (time.perf_counter() - start) * 1e3)
    return best


def on_backend(backend: str, call: Call) -> Call:
    return pyg_lib.config.override(backend=backend)(call)


def compare_backends(graph: Graph, repeats: int) -> None:
    print("| Case | Native, ms | Pure torch, ms | Ratio |\n|---|--:|--:|--:|")
    for name, call in cases(graph).items():
        calls = [on_backend(backend, call) for backend in ("native", "reference")]
        native, reference = milliseconds(calls, graph.col.device, repeats)
        print(f"| {name} | {native:.1f} | {reference:.1f} | {reference / native:.1f} |", flush=True)


def compare_sizes(small: Graph, large: Graph, repeats: int) -> None:
    calls = [
        partial(sampler.neighbor_sample, graph.rowptr, graph.col, graph.nodes(SEEDS), FANOUTS)
        for graph in (small, large)
    ]
    times = milliseconds([on_backend("native", call) for call in calls], small.col.device, repeats)
    print("\n| Nodes | Sampled edges | Native, ms |\n|--:|--:|--:|")
    for graph, call, best in zip((small, large), calls, times, strict=True):
        print(f"| {len(graph.rowptr) - 1:,} | {len(call()[0]):,} | {best:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, default="cpu", help="holds the graph")
    parser.add_argument("--nodes", type=int, default=1_000_000, help=f"with {DEGREE} edges each")
    parser.add_argument("--threads", type=int, default=2, help="torch's CPU threads")
    parser.add_argument("--repeats", type=int, default=7, help="runs to take the best of")
    args = parser.parse_args()
    if min(args.nodes, args.threads, args.repeats) < 1:
        parser.error("--nodes, --threads and --repeats must be positive")

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"torch {torch.__version__} on {args.device}, {args.threads} threads\n")
    graph = Graph.random(args.nodes, args.device)
    compare_backends(graph, args.repeats)
    compare_sizes(graph, Graph.random(10 * args.nodes, args.device), args.repeats)


if __name__ == "__main__":
    main()
