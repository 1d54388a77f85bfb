"""Points lie on a small lattice, where distances are exact on every backend and ties abound."""

import math
from itertools import pairwise

import pytest
import torch
from oracle import offsets, raises
from torch import Tensor
from torch.testing import assert_close
from torch_geometric.nn import knn_graph, radius_graph

import pyg_lib
from pyg_lib.ops import fps, graclus_cluster, grid_cluster, knn, nearest, radius

X_SIZES, Y_SIZES = [5, 0, 1100, 1, 33, 7, 130], [3, 2, 301, 2, 1, 0, 70]
DTYPES = [torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.int64]


def cloud(sizes, width, device, side=12):
    return torch.randint(side, (sum(sizes), width)).float().to(device), offsets(sizes, device)


def squared_distances(a, b):
    return (a.cpu().double().unsqueeze(1) - b.cpu().double()).square().sum(2)


def sorted_pairs(x, y, ptr_x, ptr_y, k, r=math.inf, skip_same=False, own_first=True):
    pairs = []
    for (begin, end), rows in zip(pairwise(ptr_x.tolist()), pairwise(ptr_y.tolist()), strict=True):
        distances, order = squared_distances(y[slice(*rows)], x[begin:end]).sort(stable=True)
        for query, near, points in zip(range(*rows), distances < r * r, order + begin, strict=True):
            kept = points[near & (points != (query if skip_same else -1))]
            if own_first and query in kept and torch.equal(x[query], y[query]):
                kept = torch.cat([kept[kept == query], kept[kept != query]])
            pairs += [(query, point) for point in kept[:k].tolist()]
    return torch.tensor(pairs, dtype=torch.int64, device=x.device).view(-1, 2).T


def loop_fps(x, start, count):
    chosen, distances = [start], torch.full((len(x),), math.inf)
    while len(chosen) < count:
        distances = distances.minimum(squared_distances(x, x[chosen[-1:]])[:, 0])
        distances[chosen[-1]] = -1
        chosen.append(int(distances.argmax()))
    return chosen[:count]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "k"),
    [(3, 0), (3, 1), (3, 16), (2, 32), (1, 33), (19, 150), (2, 70), (0, 3), (3, 2**63 - 1)],
)
def test_knn(anywhere, width, k):
    (x, ptr_x), (y, ptr_y) = cloud(X_SIZES, width, anywhere), cloud(Y_SIZES, width, anywhere)
    assert_close(knn(x, y, k, ptr_x, ptr_y), sorted_pairs(x, y, ptr_x, ptr_y, k))


@pytest.mark.slow
@pytest.mark.parametrize("skip_same", [False, True])
@pytest.mark.parametrize(("r", "cap"), [(0, 4), (2, 2**63 - 1), (5, 64), (5, 0), (math.inf, 5)])
def test_radius(anywhere, r, cap, skip_same):
    x, ptr = cloud(X_SIZES, 3, anywhere)
    found = radius(x, x, r, ptr, ptr, cap, ignore_same_index=skip_same)
    assert_close(found, sorted_pairs(x, x, ptr, ptr, cap, r, skip_same))


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize(("points", "width", "k"), [(10, 2, 3), (150, 40, 32), (150, 3, 70)])
@pytest.mark.parametrize("value", [0, 1, math.nan])
def test_each_of_many_equal_points_gets_k_neighbours(anywhere, value, points, width, k, cosine):
    x = torch.full((2 * points, width), value, dtype=torch.float32, device=anywhere)
    batch = torch.arange(2 * points, device=anywhere) // points
    neighbor, centre = knn_graph(x, k, batch, cosine=cosine)
    assert centre.bincount().tolist() == [k] * len(x)
    assert (neighbor != centre).all()
    assert torch.equal(batch[neighbor], batch[centre])


def test_equal_points_keep_their_loops(anywhere):
    x = torch.ones(10, 2, device=anywhere)
    expected = [[i, int(i == 0)] for i in range(10)]
    assert knn_graph(x, 2, loop=True)[0].view(10, 2).tolist() == expected
    assert knn(x, x.clone(), 2)[1].view(10, 2).tolist() == expected
    assert radius_graph(x, 1.0, loop=True, max_num_neighbors=2)[0].view(10, 2).tolist() == expected
    assert radius_graph(x, 1.0, max_num_neighbors=3)[1].bincount().tolist() == [3] * 10
    assert knn(x, x + 1, 2)[1].tolist() == [0, 1] * 10
    assert nearest(x, x).tolist() == [0] * 10


@pytest.mark.parametrize("points", [10, 1500])
def test_fps_takes_coincident_points_once_each(anywhere, points):
    x = torch.rand(points, 2, device=anywhere)
    x[: points * 6 // 10] = 0.5
    assert sorted(fps(x, offsets([points]), 1.0).tolist()) == list(range(points))


def test_fps_of_a_large_example_of_equal_points(anywhere):
    x = torch.ones(40_000, 1, device=anywhere)
    assert fps(x, offsets([len(x)]), 0.001, False).tolist() == list(range(40))


@pytest.mark.parametrize("op", ["knn", "fps"])
def test_a_cuda_graph_refuses_the_upload_of_offsets(gpu, op):
    x, ptr = torch.rand(9, 2, device=gpu), offsets([9])
    kernels = pyg_lib._kernels.cuda.points
    call = {
        "knn": lambda: knn(x, x, 2, ptr, ptr),
        "fps": lambda: kernels.farthest_points(x, ptr, ptr, ptr[:1]),
    }[op]
    call()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with raises("a CUDA graph cannot capture the copy of 'ptr' from the CPU"):
            call()


def test_a_point_at_the_radius_is_outside(anywhere):
    for r in 0.1, 0.3, 0.7:
        x = torch.tensor([0, r], device=anywhere)
        assert radius(x, x[:1], r).tolist() == [[0], [0]]


@pytest.mark.parametrize(("dtype", "r"), [(torch.float32, 1e-30), (torch.float64, 1e-200)])
def test_coincident_points_are_within_any_radius(anywhere, dtype, r):
    x = torch.tensor([0, 1e-15, 0], dtype=dtype, device=anywhere)
    assert radius(x, x[:1], r)[1].tolist() == [0, 2]


def test_the_cap_keeps_no_corner_of_the_ball(anywhere):
    x = torch.rand(512, 2, device=anywhere)
    x = x[x[:, 0].argsort()]
    _, kept = radius(x, x.new_full((1, 2), 0.5), 0.5, max_num_neighbors=128)
    assert len(kept) == 128
    assert (x[kept].mean(0) - 0.5).abs().max() < 0.05


def test_nearest(anywhere):
    (x, ptr_x), (y, ptr_y) = cloud([90, 0, 4], 2, anywhere), cloud([200, 0, 3], 2, anywhere)
    assert_close(
        nearest(x, y, ptr_x, ptr_y), sorted_pairs(y, x, ptr_y, ptr_x, 1, own_first=False)[1]
    )
    assert_close(nearest(x, y).cpu(), squared_distances(x, y).argmin(1))


def test_cosine(anywhere):
    x, y = torch.randn(2, 80, 5, dtype=torch.float64, device=anywhere)
    x[3] = 0
    order = torch.cosine_similarity(y.unsqueeze(1), x, dim=2).argsort(descending=True)
    assert_close(knn(x, y, 60, cosine=True)[1], order[:, :60].flatten())


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_cosine_ignores_any_length(anywhere, scale):
    x = torch.tensor([[-1.0, 0], [0, 0], [0, 1], [1, 1]], device=anywhere) * scale
    assert knn(x, x[3:], 4, cosine=True)[1].tolist() == [3, 2, 1, 0]


def test_no_distance_is_too_long(anywhere):
    x = torch.tensor([math.nan, 1e30, 2e5, math.inf, 0], device=anywhere)
    assert knn(x, x[4:], 9)[1].tolist() == [4, 2, 0, 1, 3]
    assert radius(x, x[4:], math.inf)[1].tolist() == [4, 2]
    x = torch.tensor([0, 300, 2e5, 1e3], device=anywhere)
    assert fps(x, torch.tensor([0, 4]), 1.0, False).tolist() == [0, 2, 3, 1]


def test_nan_disturbs_no_other_point(anywhere):
    x, ptr = cloud([700], 2, anywhere)
    x[::50, 0], x[7::50, 1] = math.nan, math.inf
    is_finite = x.isfinite().all(1)
    expected = sorted_pairs(x.nan_to_num(1e9, 1e9), x.nan_to_num(1e9, 1e9), ptr, ptr, 4)[1]
    found = knn(x, x, 4)[1].view(-1, 4)
    assert_close(found[is_finite], expected.view(-1, 4)[is_finite])
    for row in (~is_finite).nonzero().flatten().tolist():
        assert found[row].tolist() == [row, *[other for other in range(4) if other != row][:3]]
    assert not torch.isin(radius(x, x, 3.0), (~is_finite).nonzero()).any()


def test_pointers_of_unequal_length(anywhere):
    (x, ptr_x), (y, ptr_y) = cloud([4, 5, 6], 2, anywhere), cloud([3], 2, anywhere)
    padded = offsets([3, 0, 0])
    assert_close(knn(x, y, 2, ptr_x, ptr_y), sorted_pairs(x, y, ptr_x, padded, 2))
    assert_close(knn(y, x, 2, ptr_y, ptr_x), sorted_pairs(y, x, padded, ptr_x, 2))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes_and_strides(anywhere, dtype):
    x, ptr = cloud([150, 40], 3, anywhere, side=200)
    odd_x, odd_ptr = x.to(dtype).T.contiguous().T, ptr.int().repeat_interleave(2)[::2]
    assert_close(knn(odd_x, odd_x, 40, odd_ptr, ptr), knn(x, x, 40, ptr, ptr))
    assert_close(radius(odd_x, odd_x, 50, ptr, odd_ptr), radius(x, x, 50, ptr, ptr))
    assert_close(fps(odd_x, odd_ptr, 0.5, False), fps(x, ptr, 0.5, False))
    size = x.new_tensor([3, 7, 2])
    assert_close(grid_cluster(odd_x, size.to(dtype)), grid_cluster(x, size))


def test_empty_input(anywhere):
    x, none = torch.rand(3, 2, device=anywhere), torch.empty(0, 2, device=anywhere)
    ptr = offsets([], anywhere)
    for search in knn, radius:
        assert search(x, none).shape == search(none, x).shape == (2, 0)
        assert search(none, none, 1, ptr, ptr).shape == (2, 0)
    assert nearest(none, x).shape == fps(none, ptr).shape == (0,)
    assert grid_cluster(none, x[0]).shape == graclus_cluster(ptr, ptr[:0]).shape == (0,)


@pytest.mark.parametrize("ratio", [1.0, 0.25])
def test_fps(anywhere, ratio):
    x, ptr = cloud(X_SIZES, 3, anywhere)
    expected = [
        begin + row
        for begin, end in pairwise(ptr.tolist())
        for row in loop_fps(x[begin:end], 0, math.ceil((end - begin) * ratio))
    ]
    assert fps(x, ptr, ratio, random_start=False).tolist() == expected


def test_fps_of_a_large_example_beside_a_small_one(anywhere):
    x, ptr = cloud([3000, 40_000], 3, anywhere, side=50)
    found = fps(x, ptr, 0.002).tolist()
    assert found[:6] == loop_fps(x[:3000], found[0], 6)
    assert [row - 3000 for row in found[6:]] == loop_fps(x[3000:], found[6] - 3000, 80)


@pytest.mark.parametrize(
    ("points", "ratio", "count"),
    [(732, 100 / 732, 100), (100, 0.07, 7), (10, torch.tensor(0.1).item(), 1), (5, 1e-50, 1)],
)
def test_fps_count(points, ratio, count):
    assert len(fps(torch.rand(points, 2), offsets([points]), ratio)) == count


def test_fps_starts_anywhere_and_follows_the_seed(anywhere):
    x, ptr = cloud([4] * 100, 2, anywhere)
    torch.manual_seed(1)
    starts = fps(x, ptr, 0.1)
    assert set((starts - ptr[:-1]).tolist()) == {0, 1, 2, 3}
    assert not torch.equal(fps(x, ptr, 0.1), starts)
    torch.manual_seed(1)
    assert torch.equal(fps(x, ptr, 0.1), starts)


@pytest.mark.slow
def test_a_million_points(device):
    x = torch.rand(1_000_000, 3, device=device).mul(512).floor()
    queries = x[:1000] + 0.5
    ptr, few = offsets([len(x)]), offsets([3])
    assert_close(knn(x, queries, 8)[:, :24], sorted_pairs(x, queries, ptr, few, 8))
    assert fps(x, ptr, 1e-4, False)[:10].tolist() == loop_fps(x, 0, 10)


@pytest.mark.slow
def test_the_fallback_prunes_as_exactly_as_the_kernels(device):
    x, _ = cloud([6000], 3, device, side=30)
    found = knn(x, x, 9), radius(x, x, 3.0, max_num_neighbors=20, ignore_same_index=True)
    with pyg_lib.config.override(backend="reference"):
        expected = knn(x, x, 9), radius(x, x, 3.0, max_num_neighbors=20, ignore_same_index=True)
    assert_close(found, expected)


class Pipeline(torch.nn.Module):
    def forward(self, x: Tensor, ptr: Tensor, size: Tensor) -> list[Tensor]:
        centres = x[fps(x, ptr, 0.5, False)]
        closest = nearest(x, centres)
        own_edge = torch.arange(x.size(0) + 1, device=x.device)
        alone = graclus_cluster(own_edge, own_edge[:-1], x[:, 0])
        return [
            knn(x, x, 3, ptr, ptr),
            radius(x, centres, 4.0),
            closest,
            grid_cluster(x, size),
            alone,
        ]


@pytest.mark.parametrize("tracer", ["script", "compile", "export"])
@pytest.mark.slow
def test_tracers(device, tracer):
    size = torch.full((2,), 3.0, device=device)
    if tracer == "script":
        traced = torch.jit.script(Pipeline())
    elif tracer == "compile":
        traced = torch.compile(Pipeline(), fullgraph=True, dynamic=True, backend="aot_eager")
    else:
        shapes = {0: torch.export.Dim.DYNAMIC}, None, None
        example = *cloud([4, 6], 2, device), size
        traced = torch.export.export(Pipeline(), example, dynamic_shapes=shapes).module()
    for sizes in [5, 9], [20, 3]:
        x, ptr = cloud(sizes, 2, device)
        assert_close(traced(x.requires_grad_(), ptr, size), Pipeline()(x, ptr, size))


def test_inference_mode(anywhere):
    inputs = *cloud([5, 9], 2, anywhere), torch.full((2,), 3.0, device=anywhere)
    expected = Pipeline()(*inputs)
    with torch.inference_mode():
        assert_close(Pipeline()(*inputs), expected)


X, PTR = torch.ones(4, 2), torch.tensor([0, 1, 4])
ERRORS = {
    "knn: 'k' must be at least 0, but it is -1": lambda: knn(X, X, -1),
    "radius: 'r' must be at least 0, but it is nan": lambda: radius(X, X, math.nan),
    "'max_num_neighbors' must be at least 0": lambda: radius(X, X, max_num_neighbors=-1),
    "knn: 'x' must have shape [points, axes]": lambda: knn(X[None], X),
    "'y' must have shape [points, axes] with axes = 2": lambda: nearest(X, X.T),
    "'y' must have the dtype and device of 'x'": lambda: knn(X, X.double()),
    "'x' must be an integer or a float of 16 to 64 bits": lambda: knn(X.bool(), X.bool()),
    "must come together, but 'ptr_y' is None": lambda: knn(X, X, 1, PTR),
    "'ptr_y' must hold integers": lambda: knn(X, X, 1, PTR, PTR.float()),
    "'ptr_y' must end at the number of rows of 'y' (3)": lambda: knn(X, X[:3], 1, PTR, PTR),
    "fps: 'ptr' must be non-decreasing, but ptr[1] is 9": lambda: fps(X, torch.tensor([0, 9, 4])),
    "'ptr' must hold at least the offset 0": lambda: fps(X, PTR[:0]),
    "fps: 'ratio' must lie in (0, 1], but it is 0.0": lambda: fps(X, PTR, 0.0),
    "'src' must be finite, but src[0] is [inf, inf]": lambda: fps(X / 0, PTR),
    "it has none in example 1": lambda: nearest(X, X, PTR, torch.tensor([0, 4])),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    with raises(message):
        ERRORS[message]()
