"""The exact results of `edge_sample`."""

import pytest
import torch

from pyg_lib.sampler import edge_sample

ROWPTR = [0, 10, 10, 13, 14]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, [3, 10, 0, 1, 3]),
        ({"count": 2, "factor": 0.0}, [2, 2, 0, 1, 2]),
        ({"count": 10**15}, [3, 10, 0, 1, 3]),
        ({"count": -1, "factor": 0.35}, [2, 4, 0, 1, 2]),
        ({"factor": 1e300}, [3, 10, 0, 1, 3]),
        ({"factor": 0.0}, [0] * 5),
    ],
)
def test_each_node_gets_its_number_of_distinct_edges(tensors, options, counts):
    nodes = [2, 0, 1, 3, 2]
    edges = edge_sample(*tensors(nodes, ROWPTR), **options)
    for node, own in zip(nodes, edges.split(counts), strict=True):
        assert len(set(own.tolist()) & set(range(*ROWPTR[node : node + 2]))) == len(own)


def test_dtypes_script_and_no_nodes(tensors, device):
    start, rowptr = (part.int() for part in tensors([3], ROWPTR))
    edges = torch.jit.script(edge_sample)(start, rowptr)
    assert (edges.tolist(), edges.dtype, edges.device) == ([13], torch.int32, device)
    assert edge_sample(start[:0], rowptr, factor=0.5).shape == (0,)


def test_shape_function(tensors):
    torch.library.opcheck(torch.ops.pyg.edge_sample.default, tuple(tensors([2, 0], ROWPTR)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([4], ROWPTR), r"'start' must hold node ids in \[0, 4\), but it holds 4"),
        (([0], [0, 9, 5]), r"'rowptr' .* \(5\), but it gives node 0 the edges from 0 to 9"),
        (([0] * 4, [0, 2**62]), "'rowptr' would yield a sample of more than"),
        (([0] * 4, [0, 2**62], 2**62), "'rowptr' would yield a sample of more than"),
        (([0], ROWPTR, 0, -0.5), "'factor' must be finite and not negative, but it is -0.5"),
        (([0], ROWPTR, 0, torch.nan), "'factor' .* it is nan"),
    ],
)
def test_bad_input(tensors, arguments, message):
    with pytest.raises(RuntimeError, match=f"^edge_sample: {message}"):
        edge_sample(*tensors(*arguments))
