"""`CPUHashMap` and `CUDAHashMap` of `torch.classes.pyg`."""

import copy
import io
import pickle

import pytest
import torch
from torch_geometric import HashTensor

import pyg_lib


@pytest.fixture
def hash_map(anywhere):
    def build(key, dtype=torch.int64):
        key = torch.as_tensor(key, dtype=dtype, device=anywhere)
        classes = torch.classes.pyg
        return classes.CPUHashMap(key, -1) if key.is_cpu else classes.CUDAHashMap(key, 0.5)

    return build


def get(mapping, *queries):
    return mapping.get(torch.tensor(queries, dtype=torch.int64, device=mapping.device())).tolist()


@pytest.mark.parametrize(("dtype", "code"), [(torch.int16, 2), (torch.int32, 3), (torch.int64, 4)])
def test_every_value_may_be_a_key(hash_map, anywhere, dtype, code):
    keys = [7, torch.iinfo(dtype).min, 0, torch.iinfo(dtype).max, -1]
    mapping = hash_map(keys, dtype)
    assert get(mapping, *reversed(keys), 1, 2**32 + 7) == [4, 3, 2, 1, 0, -1, -1]
    assert (mapping.keys().tolist(), mapping.keys().dtype) == (keys, dtype)
    assert (mapping.size(), mapping.device(), mapping.dtype()) == (5, anywhere, code)


def test_many_strided_keys(hash_map, anywhere):
    values = torch.randperm(60_000, device=anywhere) << 40
    positions = hash_map(values[::2]).get(values.flip(0))
    assert positions.flip(0).view(-1, 2).tolist() == [[i, -1] for i in range(30_000)]


def test_no_keys_or_no_queries(hash_map):
    assert get(hash_map([]), 0) == [-1]
    assert get(hash_map([3])) == []


def test_it_keeps_its_own_keys(hash_map, anywhere):
    keys = torch.tensor([4, 9], device=anywhere)
    mapping = hash_map(keys)
    keys += 1
    mapping.keys().zero_()
    for each in mapping, copy.deepcopy(mapping), pickle.loads(pickle.dumps(mapping)):
        assert (type(each), get(each, 9, 5), each.keys().tolist()) == (
            type(mapping),
            [1, -1],
            [4, 9],
        )


def test_a_map_outlives_a_change_of_backend(hash_map):
    mapping = hash_map([4, 9])
    for backend in "native", "reference":
        with pyg_lib.config.override(backend=backend):
            assert get(mapping, 9, 5) == [1, -1]


class Lookup(torch.nn.Module):
    def __init__(self, mapping):
        super().__init__()
        self.mapping = mapping

    def forward(self, query):
        return self.mapping.get(query)


def test_a_module_that_holds_one_is_scripted_saved_and_loaded(hash_map, anywhere):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(Lookup(hash_map([4, 9]))), file)
    file.seek(0)
    assert torch.jit.load(file)(torch.tensor([9, 5], device=anywhere)).tolist() == [1, -1]


def test_scripted_code_can_build_one():
    @torch.jit.script
    def positions(key, query, on_gpu: bool):
        if on_gpu:
            return torch.classes.pyg.CUDAHashMap(key, 0.5).get(query)
        return torch.classes.pyg.CPUHashMap(key, -1).get(query)

    assert positions(torch.tensor([4, 9]), torch.tensor([9, 5]), False).tolist() == [1, -1]


def test_hash_tensor(anywhere):
    tensor = HashTensor(
        torch.tensor([10**12, -5], device=anywhere), [[1.0], [2.0]], device=anywhere
    )
    assert isinstance(tensor._map, pyg_lib.classes.CPUHashMap | pyg_lib.classes.CUDAHashMap)
    assert tensor[torch.tensor([-5, 10**12], device=anywhere)].tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("key", "dtype", "message"),
    [
        ([3, 8, 3], torch.int64, "must be distinct, but it has the duplicated key 3"),
        ([[3]], torch.int64, r"must have shape \[length\]"),
        ([3], torch.float32, "must be int16, int32 or int64, but it is torch.float32"),
    ],
)
def test_bad_keys(hash_map, key, dtype, message):
    with pytest.raises(RuntimeError, match=f"HashMap: 'key' {message}"):
        hash_map(key, dtype)


def test_other_bad_input():
    key = torch.tensor([3])
    with pytest.raises(RuntimeError, match=r"CPUHashMap: 'num_submaps' .* but it is 6"):
        torch.classes.pyg.CPUHashMap(key, 6)
    with pytest.raises(RuntimeError, match="CUDAHashMap: 'key' must be on a cuda device"):
        torch.classes.pyg.CUDAHashMap(key, 0.5)
    with pytest.raises(RuntimeError, match="CPUHashMap: 'query' must hold integers"):
        torch.classes.pyg.CPUHashMap(key, 16).get(key.float())
