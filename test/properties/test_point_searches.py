"""The kernels against the reference. On whole numbers, both measure distances exactly."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import damage, integer_dtypes, outcomes, whole_and_damaged
from strategies import FLOATS, INTEGERS, are_offsets, generators, laid_out, pointers, sizes
from torch.testing import assert_close

from pyg_lib.ops import fps, knn, nearest, radius

pytestmark = pytest.mark.slow

dtypes = st.sampled_from(FLOATS + INTEGERS)
# Around a leaf of the CPU's tree and a warp, and enough for three levels.
counts = sizes(6) | st.sampled_from([31, 32, 33, 70, 130, 1100])
widths = st.sampled_from([(3,), (2,), (1,), (), (0,), (17,)])
limits = st.sampled_from([3, 1, 0, 32, 33, 65, 2**31, 2**63 - 1])


def cloud(draw, count, width, dtype, device, is_finite=False):
    generator, side = draw(generators), draw(st.sampled_from([12, 2, 100]))
    points = torch.randint(side, (count, *width), generator=generator).to(dtype)
    if dtype.is_floating_point and not is_finite:
        odd = draw(st.sampled_from([0, 0, math.nan, math.inf, -math.inf]))
        points[torch.rand(points.shape, generator=generator) < 0.1] = odd
    return draw(laid_out(points, device))


def offsets(draw, rows, device):
    home = draw(st.sampled_from([device, "cpu"]))
    return draw(pointers(rows, draw(sizes(3, least=1)), integer_dtypes(rows), home))


def two_clouds(draw, device, is_damaged, **options):
    """`x`, `y` and their offsets."""
    width, dtype, rows = draw(widths), draw(dtypes), [draw(counts), min(draw(counts), 130)]
    clouds = [cloud(draw, count, width, dtype, device, **options) for count in rows]
    if not is_damaged and draw(st.booleans()):
        return *clouds, None, None
    both = [offsets(draw, count, device) for count in rows]
    if is_damaged:
        damage(draw, both, draw(st.sampled_from(rows)))
    return *clouds, *both


def check_agreement(results, *cuts):
    """Both backends refuse, or else the offsets are valid and the results equal."""
    if results:
        assert all(ptr is None or are_offsets(ptr, len(points)) for ptr, points in cuts)
        assert_close(*results)


@whole_and_damaged
@given(st.data(), limits)
def test_knn(device, is_damaged, data, k):
    x, y, ptr_x, ptr_y = two_clouds(data.draw, device, is_damaged)
    results = outcomes("knn", is_damaged, knn, x, y, k, ptr_x, ptr_y)
    check_agreement(results, (ptr_x, x), (ptr_y, y))


@given(st.data(), limits)
def test_knn_by_cosine(device, data, k):
    x, y, ptr_x, ptr_y = two_clouds(data.draw, device, False, is_finite=True)
    found, expected = outcomes("knn", False, knn, x, y, k, ptr_x, ptr_y, cosine=True)
    # Rounding decides between equal angles, so only the angles must agree.
    x, y = (torch.nn.functional.normalize(p.double()[:, None].flatten(1)) for p in (x, y))
    cosines = (y @ x.T).float()
    assert_close(found[0], expected[0])
    assert_close(cosines[tuple(found)], cosines[tuple(expected)])


@whole_and_damaged
@given(st.data(), st.sampled_from([5, 1, 2.5, 0, 5e-324, 1e300, math.inf]), limits, st.booleans())
def test_radius(device, is_damaged, data, r, most, skip_same):
    x, y, ptr_x, ptr_y = two_clouds(data.draw, device, is_damaged)
    results = outcomes("radius", is_damaged, radius, x, y, r, ptr_x, ptr_y, most, 1, skip_same)
    check_agreement(results, (ptr_x, x), (ptr_y, y))


@whole_and_damaged
@given(st.data())
def test_nearest(device, is_damaged, data):
    y, x, ptr_y, ptr_x = two_clouds(data.draw, device, is_damaged)
    # An example may well have queries and no points, which is refused.
    results = outcomes("nearest", True, nearest, x, y, ptr_x, ptr_y)
    check_agreement(results, (ptr_x, x), (ptr_y, y))
    if not is_damaged:
        _, points = knn(y, x, 1, ptr_y, ptr_x)
        assert len(results) == (2 if len(points) == len(x) else 0)
        for found in results:  # Only `knn` prefers a query's own row.
            is_own = points == torch.arange(len(x), device=device)
            assert ((found == points) | (is_own & (found < points))).all()


@whole_and_damaged
@given(st.data(), counts, st.sampled_from([0.3, 1, 0.01, 5e-324]), st.booleans())
def test_fps(device, is_damaged, data, count, ratio, random_start):
    src = cloud(data.draw, count, data.draw(widths), data.draw(dtypes), device, is_finite=True)
    arguments = [offsets(data.draw, count, device)]
    if is_damaged:
        damage(data.draw, arguments, count)
    ratio = min(ratio, 0.1) if count > 1000 else ratio  # The reference is slow.
    results = outcomes("fps", is_damaged, fps, src, *arguments, ratio, random_start)
    check_agreement(results, (*arguments, src))
    assert all(len(rows.unique()) == len(rows) for rows in results)
