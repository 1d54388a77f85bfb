"""What the tests run in other processes, which can import this module but no test's."""

import os
import pickle
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves, tree_map_only

import pyg_lib
from pyg_lib.ops import RelationPlan, TypePlan


def call(payload):
    """Tensors travel as bytes, since not every machine lets processes share a GPU's memory."""
    function, arguments = pickle.loads(payload)
    return pickle.dumps(function(*arguments))


def join(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    pyg_lib.config.backend = "native"
    dist.init_process_group(
        "gloo", store.as_uri(), rank=rank, world_size=2, timeout=timedelta(seconds=60)
    )


def to(device, tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


def loss(model, inputs):
    return sum(out.sin().sum() for out in tree_leaves(model(*inputs)))


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def step(model, inputs, device, optimizer=None):
    """Moves to `device` and trains for a step. Returns all that the step has made or changed."""
    model.to(device).zero_grad()
    value = loss(model, to(device, inputs))
    value.backward()
    if optimizer is not None:
        optimizer.step()
    state = optimizer.state_dict()["state"] if optimizer else {}
    return value.detach(), gradients(model), model.state_dict(), state


def step_scripted(model, inputs, device):
    return step(torch.jit.script(model), inputs, device)


def averaged_gradients(model, inputs, device, options):
    parallel = DistributedDataParallel(model.to(device), **options)
    for _ in range(2):  # Only the second pass complains of a parameter that the first left out.
        parallel.zero_grad()
        loss(parallel, to(device, inputs)).backward()
    return gradients(model)


def add_plans(batch):
    batch.plan = RelationPlan(batch.edge_index, batch.edge_type, 3, size=batch.size())
    batch.type_plan = TypePlan(batch.node_type, 3)
    batch.planned_by = os.getpid()
    return batch
