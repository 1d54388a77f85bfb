"""Beside a hub, cost follows the sample. Reading the hub for each seed would never finish."""

import subprocess
import sys

import pytest
import torch

from pyg_lib.sampler import neighbor_sample

DEGREE, SEEDS = 500_000, 100_000


def star(device):
    """Node 0 has an edge to every other node, and is every seed."""
    rowptr = torch.full((DEGREE + 2,), DEGREE, device=device)
    rowptr[0] = 0
    return rowptr, torch.arange(1, DEGREE + 1, device=device), rowptr[:1].expand(SEEDS)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["plain", "replace", "timed", "all", "undirected"])
def test_weights_are_read_once_for_all_subgraphs(device, mode):
    rowptr, col, seeds = star(device)
    weight = col <= 2 if mode == "all" else col % 2
    options = {
        "replace": {"replace": True},
        "timed": {"edge_time": col, "seed_time": col[-SEEDS:]},
        "undirected": {"directed": False},
    }.get(mode, {})
    fanouts = [-1 if mode == "all" else 2]
    edges = neighbor_sample(
        rowptr, col, seeds, fanouts, edge_weight=weight, disjoint=True, **options
    )[3]
    assert len(edges) == 2 * SEEDS
    assert weight[edges].all()


def test_a_shared_hub_gives_up_its_light_edges_too(device):
    rowptr, weight = torch.tensor([0, 500], device=device), torch.zeros(500, dtype=torch.float64)
    weight[[7, 300, 499]] = weight.new_tensor([1e308, 5e-324, 1e308])
    zeros = rowptr[:1].expand(500)
    for k in 3, 4:
        out = neighbor_sample(rowptr, zeros, zeros[:9], [k], edge_weight=weight.to(device))
        assert out[3].tolist() == [7, 300, 499] * 9


PEAK_MEMORY = """
import resource, sys, torch, pyg_lib
pyg_lib.config.backend = sys.argv[1]
rowptr = torch.full((100_002,), 100_000)
rowptr[0] = 0

def peak_after(seeds):
    arguments = rowptr, torch.arange(1, 100_001), torch.zeros(seeds).long(), [10]
    edges = pyg_lib.sampler.neighbor_sample(*arguments, directed=False, disjoint=True)[3]
    assert len(edges) == 10 * seeds
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

print(-peak_after(2) + peak_after(1000))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts in Linux's kilobytes")
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_the_memory_of_induced_subgraphs_follows_the_sample(backend):
    command = [sys.executable, "-c", PEAK_MEMORY, backend]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 50_000
