"""One result for each seed, at any thread count and in any process."""

import multiprocessing

import pytest
import torch
from graphs import sample_in_every_way

import pyg_lib
from pyg_lib._kernels.cpu import sampler as kernels
from pyg_lib.sampler import neighbor_sample, subgraph


def test_the_seed_decides_and_the_threads_do_not(device):
    one, many, other = (sample_in_every_way(*case, device) for case in [(1, 1), (1, 3), (2, 1)])
    assert one == many
    assert all(one[name] != other[name] for name in one)


def test_subgraph_draws_nothing(tensors):
    state = torch.get_rng_state()
    subgraph(*tensors([0, 1, 2], [1, 0], [0, 1]))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_another_process_draws_the_same(method):
    expected = sample_in_every_way(1, 2)  # Starts the workers that a fork loses.
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(sample_in_every_way, (1, 2)).get(timeout=60) == expected


def test_the_generator_is_philox(monkeypatch):
    # Among 2**62 edges, a draw is the low bits of two words. These are Random123's for all zeros.
    monkeypatch.setattr(kernels, "_draw_key", lambda: 0)
    rowptr = torch.tensor([0, 2**62])
    col = rowptr[:1].to(torch.uint8).expand(2**62)
    with pyg_lib.config.override(backend="native"):
        edges = neighbor_sample(rowptr, col, rowptr[:1], [2], replace=True)[3]
    assert edges.tolist() == [0x6627E8D5_E169C58D % 2**62, 0xBC57AC4C_9B00DBD8 % 2**62]
