"""The spline, point cloud and clustering ops, beside their forms in plain torch or SciPy."""

import functools
import math
from collections.abc import Callable, Iterator

import torch
from harness.measure import Call
from harness.op_case import OpCase
from scipy.spatial import KDTree
from torch import Tensor

from pyg_lib import ops
from pyg_lib._kernels.reference.matching import greedy_matching


def cases(device: torch.device) -> Iterator[OpCase]:
    torch.manual_seed(0)
    on_gpu = device.type == "cuda"
    edges, nodes = (500_000, 1_000_000) if on_gpu else (50_000, 100_000)
    clouds, points = (32, 8192) if on_gpu else (4, 4096)
    yield _spline_basis(edges, device)
    yield from _spline_weighting(edges, device)
    yield _knn(torch.rand(clouds, points, 3, device=device))
    yield _knn(torch.rand(clouds, 1024, 64, device=device))
    yield _radius(torch.rand(clouds, points, 3, device=device), r=0.08)
    yield _nearest(torch.rand(clouds, points, 3, device=device))
    yield _fps(torch.rand(clouds, points, 3, device=device), samples=512)
    yield _fps(torch.rand(1, nodes, 3, device=device), samples=256)
    yield _grid_cluster(torch.rand(4 * nodes, 3, device=device))
    yield _graclus_cluster(nodes, device)


def _spline(edges: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    sizes = torch.full((3,), 5, device=device)
    return torch.rand(edges, 3, device=device), sizes, torch.ones_like(sizes, dtype=torch.uint8)


def _spline_basis(edges: int, device: torch.device) -> OpCase:
    pseudo, sizes, is_open = _spline(edges, device)
    corners = torch.tensor([[s >> axis & 1 for axis in range(3)] for s in range(8)], device=device)
    strides = sizes.cumprod(0) // sizes

    def plain() -> tuple[Tensor, Tensor]:
        position = (pseudo * (sizes - is_open)).unsqueeze(1)
        fraction = position.frac()
        basis = torch.where(corners == 1, fraction, 1 - fraction).prod(2)
        return basis, ((position.long() + corners) % sizes * strides).sum(2)

    name = f"spline_basis, {edges:,} × 3"
    return OpCase(name, lambda: ops.spline_basis(pseudo, sizes, is_open), {"torch": plain})


def _spline_weighting(edges: int, device: torch.device) -> Iterator[OpCase]:
    basis, index = ops.spline_basis(*_spline(edges, device))
    x, grad = torch.randn(2, edges, 32, device=device)
    weight = torch.randn(125, 32, 32, device=device)
    leaves = x.requires_grad_(), weight.requires_grad_()

    def ours() -> Tensor:
        return ops.spline_weighting(x, weight, basis, index)

    def loop() -> Tensor:
        ids, order = index.flatten().sort()
        rows = order // index.shape[1]
        scaled = x.index_select(0, rows) * basis.flatten()[order].unsqueeze(1)
        parts = scaled.split(ids.bincount(minlength=len(weight)).tolist())
        products = torch.cat([a @ b for a, b in zip(parts, weight.unbind(), strict=True)])
        return torch.zeros_like(grad).index_add_(0, rows, products)

    def train(forward: Callable[[], Tensor]) -> Call:
        return lambda: torch.autograd.grad(forward(), leaves, grad)

    name = f"spline_weighting, {edges:,} × 32"
    yield OpCase(name, torch.no_grad()(ours), {"sort + mm": torch.no_grad()(loop)})
    yield OpCase(f"{name}, with backward", train(ours), {"sort + mm": train(loop)})


def _flat(clouds: Tensor) -> tuple[Tensor, Tensor]:
    count, points, _ = clouds.shape
    return clouds.flatten(0, 1), torch.arange(count + 1, device=clouds.device) * points


def _name(op: str, clouds: Tensor) -> str:
    return f"{op}, " + " × ".join(f"{size:,}" for size in clouds.shape)


def _search_peers(
    x: Tensor, y: Tensor, select: Callable[[Tensor], object], k: int, r: float = math.inf
) -> dict[str, Call]:
    # A few clouds at a time, so that their distances fit in memory.
    step = max((1 << (28 if x.is_cuda else 20)) // (x.shape[1] * y.shape[1]), 1)
    chunks = list(zip(y.split(step), x.split(step), strict=True))
    peers: dict[str, Call] = {"cdist": lambda: [select(torch.cdist(*pair)) for pair in chunks]}
    if x.is_cpu:
        peers["KDTree"] = lambda: [
            KDTree(points).query(queries, k, distance_upper_bound=r, workers=-1)
            for points, queries in zip(x.numpy(), y.numpy(), strict=True)
        ]
    return peers


def _knn(clouds: Tensor) -> OpCase:
    x, ptr = _flat(clouds)
    peers = _search_peers(clouds, clouds, lambda d: d.topk(16, largest=False), 16)
    return OpCase(_name("knn, k = 16", clouds), lambda: ops.knn(x, x, 16, ptr, ptr), peers)


def _radius(clouds: Tensor, r: float) -> OpCase:
    x, ptr = _flat(clouds)
    peers = _search_peers(clouds, clouds, lambda d: (d < r).nonzero(), 32, r)
    return OpCase(_name("radius", clouds), lambda: ops.radius(x, x, r, ptr, ptr), peers)


def _nearest(clouds: Tensor) -> OpCase:
    centres = clouds[:, ::4].contiguous()
    (x, ptr_x), (y, ptr_y) = _flat(clouds), _flat(centres)
    peers = _search_peers(centres, clouds, lambda d: d.argmin(2), 1)
    return OpCase(_name("nearest", clouds), lambda: ops.nearest(x, y, ptr_x, ptr_y), peers)


def _fps(clouds: Tensor, samples: int) -> OpCase:
    def loop() -> Tensor:
        axes = clouds.permute(2, 0, 1).contiguous()
        distances = torch.full_like(axes[0], math.inf)
        chosen = [clouds.new_zeros(len(clouds), 1, dtype=torch.int64)]
        for _ in range(samples - 1):
            gaps = axes - axes.gather(2, chosen[-1].expand(len(axes), -1, -1))
            distances = distances.minimum(gaps.square_().sum(0))
            chosen.append(distances.argmax(1, keepdim=True))
        return torch.cat(chosen, dim=1)

    ours = functools.partial(ops.fps, *_flat(clouds), samples / clouds.shape[1])
    return OpCase(_name(f"fps, {samples} each", clouds), ours, {"loop": loop})


def _grid_cluster(pos: Tensor) -> OpCase:
    size = pos.new_full((3,), 0.01)

    def plain() -> Tensor:
        start, end = pos.aminmax(dim=0)
        counts = ((end - start) / size).long() + 1
        return (((pos - start) / size).long() * (counts.cumprod(0) // counts)).sum(1)

    return OpCase(_name("grid_cluster", pos), lambda: ops.grid_cluster(pos, size), {"torch": plain})


def _graclus_cluster(nodes: int, device: torch.device) -> OpCase:
    ends = torch.randint(nodes, (2, 4 * nodes), device=device)
    row, order = ends.flatten().sort()
    rowptr = torch.searchsorted(row, torch.arange(nodes + 1, device=device))
    graph = rowptr, ends.flip(0).flatten()[order], torch.rand(4 * nodes).repeat(2).to(device)[order]
    peers: dict[str, Call] = {"torch": lambda: greedy_matching(*graph)}
    return OpCase(f"graclus_cluster, {nodes:,} nodes", lambda: ops.graclus_cluster(*graph), peers)
