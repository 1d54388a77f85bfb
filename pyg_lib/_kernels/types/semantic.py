"""What HAN's attention across relations takes and keeps. `semantic.h` has their twins."""

from typing import NamedTuple

from torch import Tensor


class Relations(NamedTuple):
    """Int32 vectors. The relations of an output are neighbours."""

    ptr: Tensor  # The pairs of each relation.
    of_pair: Tensor  # Each pair's relation. It may go on beyond the last pair.
    destination: Tensor
    destination_ptr: Tensor
    destination_order: Tensor
    output_ptr: Tensor  # The relations of each output.
    nodes: Tensor  # Of each relation's output, but at least 1.


class Scorer(NamedTuple):
    """A row's score is ``query · tanh(weight @ row + bias)``."""

    weight: Tensor
    bias: Tensor
    query: Tensor


class Semantics(NamedTuple):
    rows: Tensor  # Of each pair, after the ReLU.
    keys: Tensor  # Their `tanh`.
    means: Tensor  # Of each relation's keys over all its output's nodes, less a blank row's key.
    shares: Tensor  # Of each relation in its output.
