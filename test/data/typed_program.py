"""A user's program, for `mypy --strict`. That fails on an `ignore` where it finds no mistake."""

import torch
from typing_extensions import assert_type

import pyg_lib

x = torch.ones(2, 2)
layer = pyg_lib.nn.HeteroLinear(2, 2, 2)

assert_type(pyg_lib.backend().name, str)
assert_type(pyg_lib.ops.segment_matmul(x, x, x), torch.Tensor)
assert_type(pyg_lib.sampler.random_walk(x, x, x, 1), torch.Tensor)
assert_type(pyg_lib.partition.metis(x, x, 2), torch.Tensor)
assert_type(pyg_lib.nn.accelerate(torch.nn.Sequential(layer)), torch.nn.Sequential)
assert_type(layer.forward(x, x), torch.Tensor)

pyg_lib.ops.segment_matmul(x, [0, 2], x)  # type: ignore[arg-type]
pyg_lib.optim.Muon([x], lr="fast")  # type: ignore[arg-type]
pyg_lib.nn.accelerate("model")  # type: ignore[type-var]
pyg_lib.samplers.random_walk(x, x, x, 1)  # type: ignore[attr-defined]
