"""``python -m pyg_lib``: names the backends, then trains a PyG model with and without them."""

import copy
import sys
import time
import warnings

import torch
from torch import Tensor

import pyg_lib

ROWS, TYPES, WIDTH, STEPS = 8192, 128, 32, 20
TOLERANCE = 1e-3  # Norm-wise, after rounding errors have passed through every step.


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
        print("The check trains a PyG model: pip install torch_geometric", file=sys.stderr)
        return 2
    except AttributeError as error:
        cure = "PyG 2.8 needs a torch below 2.16"
        print(f"The check needs PyG, which fails to import: {error}. {cure}.", file=sys.stderr)
        return 2
    if not torch_geometric.typing.WITH_SEGMM:
        print("PyG did not take up pyg_lib", file=sys.stderr)
        return 1

    torch_geometric.backend.use_segment_matmul = False  # Keeps PyG's own layers on their loop.
    print(f"Two HeteroLinear layers, {ROWS} rows of {TYPES} types, {STEPS} training steps:")
    matches = [_compare(device) for device in (torch.device("cpu"), *gpus[:1])]
    return 0 if all(matches) else 1


def _compare(device: torch.device) -> bool:
    from torch_geometric.nn import HeteroLinear

    from pyg_lib.nn import accelerate

    torch.manual_seed(0)
    layers = torch.nn.ModuleList(HeteroLinear(WIDTH, WIDTH, TYPES) for _ in range(2)).to(device)
    x, types = torch.randn(ROWS, WIDTH, device=device), torch.randint(TYPES, (ROWS,), device=device)
    ours, our_time = _train(accelerate(copy.deepcopy(layers)), x, types)
    loop, loop_time = _train(layers, x, types)
    difference = float((ours - loop).norm() / loop.norm())
    matches = difference < TOLERANCE
    print(
        f"{device}: pyg_lib {our_time * 1e3:.1f} ms a step, plain loop {loop_time * 1e3:.1f} ms; "
        f"relative difference {difference:.0e}, {'ok' if matches else 'MISMATCH'}"
    )
    return matches


def _train(layers: torch.nn.ModuleList, x: Tensor, types: Tensor) -> tuple[Tensor, float]:
    """What training changed in the parameters, and the median seconds of a step."""
    before = torch.nn.utils.parameters_to_vector(layers.parameters()).detach()
    optimizer = torch.optim.SGD(layers.parameters(), lr=10.0)
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        out = layers[1](layers[0](x, types).tanh(), types)
        torch.nn.functional.mse_loss(out, x).backward()
        optimizer.step()
        torch.get_device_module(x.device).synchronize()
        seconds.append(time.perf_counter() - start)
    after = torch.nn.utils.parameters_to_vector(layers.parameters()).detach()
    return after - before, sorted(seconds)[STEPS // 2]


if __name__ == "__main__":
    sys.exit(main())
