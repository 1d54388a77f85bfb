"""The checks on a sampler's tensors that need none of their values."""

import torch
from torch import Tensor

from pyg_lib.reference.sampler.graph import Vector

INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Arguments:
    """Checks the tensors of one call, whose graph lies on `device`."""

    def __init__(self, op: str, device: torch.device) -> None:
        self.op, self.device = op, device

    def error(self, problem: str) -> RuntimeError:
        return RuntimeError(f"{self.op}: {problem}")

    def vector(self, name: str, values: Tensor, floating: bool = False) -> Vector:
        vector = Vector(self.op, name, values)
        if values.dim() != 1:
            raise vector.error(f"must have one dimension, but its shape is {list(values.shape)}")
        if not (values.is_floating_point() if floating else values.dtype in INTEGER_DTYPES):
            kind = "floating-point numbers" if floating else "integers"
            raise vector.error(f"must hold {kind}, but its dtype is {values.dtype}")
        if values.device != self.device:
            raise vector.error(
                f"must be on the graph's device ({self.device}), but it is on {values.device}"
            )
        return vector

    def pointer(self, name: str, values: Tensor) -> Vector:
        pointer = self.vector(name, values)
        if len(pointer) == 0:
            raise pointer.error("must have one entry more than there are nodes, but it is empty")
        return pointer

    def parallel_to(
        self, other: Vector, name: str, values: Tensor, floating: bool = False
    ) -> Vector:
        vector = self.vector(name, values, floating)
        if len(vector) != len(other):
            raise vector.error(
                f"must be as long as {other.name} ({len(other)}), but its length is {len(vector)}"
            )
        return vector


def result_dtype(*indices: Tensor) -> torch.dtype:
    """The dtype that holds the values of all `indices`."""
    dtype = indices[0].dtype if indices else torch.int64
    for index in indices:
        dtype = torch.promote_types(dtype, index.dtype)
    return dtype
