"""``python -m pyg_lib``: names the backends, then trains PyG models with and without them."""

import copy
import sys
import time
import warnings
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

import pyg_lib

WIDTH, STEPS = 32, 20
ROWS, TYPES = 8192, 128
NODE_TYPES, NODES, EDGES = 4, 1024, 4096
TOLERANCE = 1e-3  # Norm-wise, after rounding errors have passed through every step.


class Task(NamedTuple):
    title: str
    layers: torch.nn.ModuleList
    loss_of: Callable[[torch.nn.ModuleList], Tensor]
    learning_rate: float


def main() -> int:
    print(f"pyg_lib {pyg_lib.__version__}, torch {torch.__version__}")
    warnings.filterwarnings("ignore", "pyg_lib uses its pure-torch fallback")  # Printed below.
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for device in torch.device("cpu"), *gpus:
        name, cause = pyg_lib.backend(device)
        label = f"{device} ({torch.cuda.get_device_name(device)})" if device in gpus else device
        print(f"{label}: " + (f"pure-torch fallback: {cause}" if cause else f"native, {name}"))

    try:
        import torch_geometric
    except ImportError:
        print("The check trains PyG models: pip install torch_geometric", file=sys.stderr)
        return 2
    except AttributeError as error:
        cure = "PyG 2.8 needs a torch below 2.16"
        print(f"The check needs PyG, which fails to import: {error}. {cure}.", file=sys.stderr)
        return 2
    if not torch_geometric.typing.WITH_SEGMM:
        print("PyG did not take up pyg_lib", file=sys.stderr)
        return 1

    torch_geometric.backend.use_segment_matmul = False  # Keeps PyG's own layers on their loop.
    devices = torch.device("cpu"), *gpus[:1]
    matches = [_compare(make, on) for on, make in product(devices, (_typed_rows, _typed_graph))]
    return 0 if all(matches) else 1


def _typed_rows(device: torch.device) -> Task:
    from torch_geometric.nn import HeteroLinear

    x, types = torch.randn(ROWS, WIDTH, device=device), torch.randint(TYPES, (ROWS,), device=device)

    def loss_of(layers: torch.nn.ModuleList) -> Tensor:
        return mse_loss(layers[1](layers[0](x, types).tanh(), types), x)

    layers = torch.nn.ModuleList(HeteroLinear(WIDTH, WIDTH, TYPES) for _ in range(2))
    return Task(f"Two HeteroLinear layers, {ROWS} rows of {TYPES} types", layers, loss_of, 10.0)


def _typed_graph(device: torch.device) -> Task:
    from torch_geometric.nn import HeteroConv, SAGEConv

    xs = {f"type{i}": torch.randn(NODES, WIDTH, device=device) for i in range(NODE_TYPES)}
    edges = {
        key: torch.randint(NODES, (2, EDGES), device=device) for key in product(xs, ["to"], xs)
    }

    def loss_of(layers: torch.nn.ModuleList) -> Tensor:
        out = layers[1]({key: x.tanh() for key, x in layers[0](xs, edges).items()}, edges)
        return mse_loss(torch.cat([out[key] for key in xs]), torch.cat(list(xs.values())))

    layers = torch.nn.ModuleList(
        HeteroConv({key: SAGEConv(WIDTH, WIDTH) for key in edges}) for _ in range(2)
    )
    title = f"Two HeteroConv layers, {len(edges) * EDGES} edges of {len(edges)} types"
    return Task(title, layers, loss_of, 1.0)


def _compare(make: Callable[[torch.device], Task], device: torch.device) -> bool:
    from pyg_lib.nn import accelerate

    torch.manual_seed(0)
    task = make(device)
    task.layers.to(device)
    ours, our_time = _train(accelerate(copy.deepcopy(task.layers)), task, device)
    loop, loop_time = _train(task.layers, task, device)
    difference = float((ours - loop).norm() / loop.norm())
    matches = difference < TOLERANCE
    print(
        f"{task.title}, {STEPS} training steps\n"
        f"  {device}: pyg_lib {our_time * 1e3:.1f} ms a step, plain loop {loop_time * 1e3:.1f} ms; "
        f"relative difference {difference:.0e}, {'ok' if matches else 'MISMATCH'}"
    )
    return matches


def _train(layers: torch.nn.ModuleList, task: Task, device: torch.device) -> tuple[Tensor, float]:
    """What training changed in the parameters, and the median seconds of a step."""
    before = torch.nn.utils.parameters_to_vector(layers.parameters()).detach()
    optimizer = torch.optim.SGD(layers.parameters(), lr=task.learning_rate)
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        task.loss_of(layers).backward()
        optimizer.step()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    after = torch.nn.utils.parameters_to_vector(layers.parameters()).detach()
    return after - before, sorted(seconds)[STEPS // 2]


if __name__ == "__main__":
    sys.exit(main())
