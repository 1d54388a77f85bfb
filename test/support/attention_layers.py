"""Sizes and comparisons for the tests of the attention layers."""

import pytest
from twins import assert_agree

N, E, K, C, H, D = 13, 60, 5, 3, 2, 4
GATS = "GATConv", "GATv2Conv"
NAMES = *GATS, "TransformerConv"
WEIGHTS = {"return_attention_weights": True}
each_layer = pytest.mark.parametrize("name", NAMES)
each_gat = pytest.mark.parametrize("name", GATS)
each_flow = pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])


def out_and_weights(result):
    return result[0], result[1][1]


def assert_weights_agree(*arguments, **kwargs):
    assert_agree(*arguments, kwargs=WEIGHTS | kwargs, read=out_and_weights)
