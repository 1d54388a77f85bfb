"""Why a layer ran PyG's code in its last call. `forward` decides by it, and the report tells it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch


class Obstacle(NamedTuple):
    cause: str
    cure: str = ""


HOOKS = Obstacle("hooks watch its steps", "Remove them while training")
REPLACED = Obstacle("one of its steps is replaced", "Keep PyG's methods, in a subclass too")
EXPLAINED = Obstacle("an explanation masks its edges")
AGGREGATION = Obstacle("no kernel has its aggregation", "Use sum, mean, max or min")
TWO_AGGREGATIONS = Obstacle("its aggr and aggr_module differ", "Change both")
TRACED = Obstacle("it was traced or exported to ONNX")
FEATURES = Obstacle(
    "its features are no dense float matrix on a CPU or GPU",
    "Pass [nodes, channels], with node_dim=-2",
)
EDGES = Obstacle(
    "no kernel takes its edges or their weights",
    "Pass an int64 or int32 edge_index with a vector of weights, or a 2-D torch.sparse matrix",
)
SPARSE_EXTREME = Obstacle(
    "PyG's sparse product gives a tied extreme another gradient", "Pass a plain edge_index"
)
# PyG's general `propagate` sends the second of the two, and its generated one the first.
REVERSED = Obstacle("two kinds of features meet a reversed flow", "Flip edge_index instead")
SIZES = Obstacle("its arguments disagree in size, dtype or device")
COMPLEX = Obstacle("its weights are complex")
FEW_TYPES = Obstacle("a call for each type is as fast")
MIXED = Obstacle(
    "its layers are watched, replaced or of several kinds", "Remove hooks while training"
)
ATTENTION_AGGREGATION = Obstacle("no attention kernel has its aggregation", "Use sum or mean")
ADJACENCY = Obstacle(
    "no kernel takes its sparse matrix", "Pass an edge_index, or a CSR or coalesced COO matrix"
)
EDGE_FEATURES = Obstacle(
    "no kernel takes its edge features", "Set edge_dim, and pass floats as [edges, edge_dim]"
)
DECOMPOSED = Obstacle("its messages are decomposed", "Leave decomposed_layers at 1")
TRANSFORMED = Obstacle("a compiler, a transform or a mode watches its ops", "Call it eagerly")
TYPED_EDGES = Obstacle(
    "no kernel takes its edges", "Pass int64 or int32 ids, as an edge_index from source to target"
)
MISSING_TYPES = Obstacle("it has no edge type, an unknown one, or one without its node types")
INNER = Obstacle(
    "a layer or parameter in it is watched, replaced or excluded", "Remove hooks while training"
)
SCALED = Obstacle('no kernel has mod="scaled"', "Use another mod")

UNRELATED_LOOPS = Obstacle(
    "its self-loops join unrelated nodes of two types", "Pass add_self_loops=False"
)
"""No obstacle: the layer was fused, and gave PyG's result."""
TOGETHER = Obstacle("")
"""No obstacle: the layer even ran as one with its siblings."""

# Kept apart from the layers, so that their pickles and copies start without it.
last_calls: weakref.WeakKeyDictionary[torch.nn.Module, Obstacle | None] = (
    weakref.WeakKeyDictionary()
)


def note(layer: torch.nn.Module, obstacle: Obstacle | None) -> None:
    if not torch.compiler.is_compiling():
        last_calls[layer] = obstacle


def note_for_all(layers: Sequence[torch.nn.Module], obstacle: Obstacle) -> Callable[[], None]:
    """Returns a function that notes it again, without a step in Python for each layer."""
    last_calls.update(dict.fromkeys(layers, obstacle))
    entries = dict.fromkeys(map(weakref.ref, layers), obstacle)
    return functools.partial(vars(last_calls)["data"].update, entries)
