"""The checks of arguments, for all ops. An error names the op, the argument and the values."""

import numbers

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import autocast_dtype
from pyg_lib._runtime.dtypes import FLOATS, INTEGERS, wide_dtype

MOST_IDS = 2**31 - 2
"""Plans count in int32, and offsets have one entry more."""


def shape_of(op: str, name: str, tensor: Tensor, axes: tuple[str, ...] | None = None) -> torch.Size:
    """The shape of a dense tensor with these axes, or with any."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: '{name}' must be a tensor, but it is {tensor!r}")
    if tensor.layout != torch.strided:
        raise RuntimeError(f"{op}: '{name}' must be dense, but its layout is {tensor.layout}")
    if tensor.is_nested:
        raise RuntimeError(f"{op}: '{name}' must be dense, but it is nested")
    shape = tensor.shape
    if axes is not None and len(shape) != len(axes):
        raise RuntimeError(
            f"{op}: '{name}' must have shape [{', '.join(axes)}], but it has shape {list(shape)}"
        )
    return shape


def split_axis(axis: str) -> tuple[str, int]:
    """What an axis counts, and how much longer it is. Offsets have one such as "pairs + 1"."""
    counted = axis.removesuffix(" + 1")
    return counted, int(counted != axis)


def is_known(condition: bool) -> bool:
    """False also if only the data can tell, as for a traced plan's pairs. The run checks again."""
    if not isinstance(condition, torch.SymBool):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # Imports SymPy.

    return guard_or_false(condition)


class Sizes(dict[str, int]):
    """The sizes of named axes. The first tensor with an axis sets it, and all others must agree."""

    def __init__(self, op: str) -> None:
        self.op = op

    def bind(self, name: str, tensor: Tensor, axes: tuple[str, ...]) -> None:
        for axis, size in zip(axes, shape_of(self.op, name, tensor, axes), strict=True):
            if is_known(self.setdefault(axis, size) != size):
                raise RuntimeError(
                    f"{self.op}: '{name}' must have shape [{', '.join(axes)}] with {axis} = "
                    f"{self[axis]}, but it has shape {list(tensor.shape)}"
                )

    def bind_index(self, name: str, index: Tensor, axis: str, like_name: str, like: Tensor) -> None:
        """For a vector of a plan."""
        check_device(self.op, name, index, like_name, like)
        if index.dtype != torch.int32 or index.dim() != 1:
            raise RuntimeError(f"{self.op}: '{name}' is damaged: it holds no int32 vector")
        counted, extra = split_axis(axis)
        size = index.shape[0] - extra
        if is_known(self.setdefault(counted, size) != size):
            raise RuntimeError(
                f"{self.op}: '{name}' must be for {self[counted]} {counted}, but it is for {size}"
            )


def check_floating(op: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOATS:
        raise RuntimeError(
            f"{op}: '{name}' must be float16, bfloat16, float32 or float64, but it is "
            f"{tensor.dtype}"
        )


def check_numbers(op: str, name: str, tensor: Tensor) -> None:
    shape_of(op, name, tensor)
    if tensor.dtype not in FLOATS and tensor.dtype not in INTEGERS:
        raise RuntimeError(
            f"{op}: '{name}' must be an integer or a float of 16 to 64 bits, but it is "
            f"{tensor.dtype}"
        )


def check_dtype(op: str, name: str, tensor: Tensor) -> None:
    dtype = tensor.dtype
    if dtype not in FLOATS and not (dtype in INTEGERS and tensor.device.type in ("cpu", "meta")):
        raise RuntimeError(
            f"{op}: '{name}' must be float16, bfloat16, float32 or float64, or an integer on the "
            f"CPU, but it is {dtype} on {tensor.device}"
        )


def check_reals(op: str, name: str, tensor: Tensor, axes: tuple[str, ...]) -> None:
    shape_of(op, name, tensor, axes)
    if tensor.is_complex():
        raise RuntimeError(f"{op}: '{name}' must hold real numbers, but it is {tensor.dtype}")


def check_on(op: str, name: str, tensor: Tensor, owner: str, device: torch.device) -> None:
    if tensor.device != device:
        raise RuntimeError(
            f"{op}: '{name}' must be with {owner} on {device}, but it is on {tensor.device}"
        )


def check_device(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    check_on(op, name, tensor, f"'{first_name}'", first.device)


def check_alike(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    if tensor.dtype != first.dtype or tensor.device != first.device:
        raise RuntimeError(
            f"{op}: '{name}' must have the dtype and device of '{first_name}' ({first.dtype} on "
            f"{first.device}), but it is {tensor.dtype} on {tensor.device}"
        )


def check_wide(op: str, name: str, tensor: Tensor, first_name: str, first: Tensor) -> None:
    check_device(op, name, tensor, first_name, first)
    if tensor.dtype != (wanted := wide_dtype(first.dtype)):
        raise RuntimeError(
            f"{op}: '{name}' must be {wanted} if '{first_name}' is {first.dtype}, but it is "
            f"{tensor.dtype}"
        )


def check_features(op: str, rows_name: str, rows: Tensor, weight: Tensor) -> None:
    """That a `Linear` with this weight can take the rows, under autocast too."""
    forms = [(each.shape[1], autocast_dtype(each), each.device) for each in (rows, weight)]
    if forms[0] != forms[1]:
        raise RuntimeError(
            f"{op}: {rows_name} must have {weight.shape[1]} features of {weight.dtype} on "
            f"{weight.device}, but they are {rows.dtype} {list(rows.shape)} on {rows.device}"
        )


def count_types(op: str, ptr: Tensor, rows_name: str, rows: Tensor) -> int:
    """The number of types in `ptr`, after all checks that need none of its values."""
    shape_of(op, "ptr", ptr)
    if ptr.dtype != torch.int64 and ptr.dtype != torch.int32:
        raise RuntimeError(f"{op}: 'ptr' must be int32 or int64, but it is {ptr.dtype}")
    if ptr.device != rows.device and not ptr.is_cpu:
        raise RuntimeError(
            f"{op}: 'ptr' must be on the CPU or with '{rows_name}' on {rows.device}, but it is on "
            f"{ptr.device}"
        )
    return count_segments(op, "ptr", ptr, "types + 1")


def count_segments(op: str, name: str, ptr: Tensor, axis: str = "segments + 1") -> int:
    """The same for offsets of any integer dtype, on any device."""
    (length,) = check_ids(op, name, ptr, (axis,))
    if length == 0:
        raise RuntimeError(f"{op}: '{name}' must hold at least the offset 0, but it is empty")
    return length - 1


def check_offsets(op: str, name: str, ptr: Tensor, rows_name: str, rows: int) -> None:
    """Synchronises a GPU."""
    if (first := ptr[0].item()) != 0:
        raise RuntimeError(f"{op}: '{name}' must start at 0, but it starts at {first}")
    check_sorted(op, name, ptr)
    if (last := ptr[-1].item()) != rows:
        raise RuntimeError(
            f"{op}: '{name}' must end at the number of rows of '{rows_name}' ({rows}), but it "
            f"ends at {last}"
        )


def check_ids(op: str, name: str, ids: Tensor, axes: tuple[str, ...] | None = None) -> torch.Size:
    """The shape of a tensor of integers with these axes, or with any."""
    shape = shape_of(op, name, ids, axes)
    if ids.dtype not in INTEGERS:
        raise RuntimeError(f"{op}: '{name}' must hold integers, but it is {ids.dtype}")
    return shape


def check_range(
    op: str, name: str, ids: Tensor, count: int, error: type[RuntimeError] = RuntimeError
) -> None:
    """Synchronises a GPU."""
    if ids.numel() == 0:
        return
    lowest, highest = map(int, ids.aminmax())
    if lowest < 0 or highest >= count:
        value = lowest if lowest < 0 else highest
        position = int((ids == value).nonzero()[0])
        raise error(f"{op}: '{name}' must lie in [0, {count}), but {name}[{position}] is {value}")


def check_sorted(op: str, name: str, ids: Tensor) -> None:
    """Synchronises a GPU."""
    if (decreases := ids[1:] < ids[:-1]).any():
        i = int(decreases.nonzero()[0])
        raise RuntimeError(
            f"{op}: '{name}' must be non-decreasing, but {name}[{i}] is {ids[i]} and "
            f"{name}[{i + 1}] is {ids[i + 1]}"
        )


def check_count(op: str, name: str, count: int, is_final: bool = False) -> None:
    """Only a final count is held to `MOST_IDS`: that would bound a symbolic one."""
    if not isinstance(count, numbers.Integral | torch.SymInt):
        raise TypeError(f"{op}: '{name}' must be an integer, but it is {count!r}")
    if is_known(count < 0) or (is_final and count > MOST_IDS):
        raise RuntimeError(f"{op}: '{name}' must lie in [0, 2**31 - 1), but it is {count}")
