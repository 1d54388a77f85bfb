"""Keeps the results of PyG's own code what they are without us. See docs/stock-pyg.md.

PyG takes other branches once it can import `pyg_lib`, and many of them are faulty. It imports us
before its layers exist, so each of its modules is mended as soon as it has run. A mend replaces
only what the module's code looks up: each `forward` stays as it is, for TorchScript to read.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch import Tensor

from pyg_lib import ops
from pyg_lib._kernels.backend import backend
from pyg_lib._runtime.dtypes import FLOATS
from pyg_lib._runtime.modes import TENSOR_TYPES
from pyg_lib.classes import CPUHashMap, CUDAHashMap


def mend_on_import() -> None:
    for name, mend in _MENDS.items():
        wrapt.register_post_import_hook(mend, f"torch_geometric.{name}")


def _view(module: ModuleType, **changes: Any) -> ModuleType:
    """Follows `module`, except in `changes`."""
    view = ModuleType(module.__name__)
    vars(view).update(changes, __getattr__=lambda name: getattr(module, name))
    return view


def _hide(module: Any, flag: str) -> None:
    """Makes `torch_geometric.typing.<flag>` false for the code in `module` alone."""
    if pyg := getattr(module, "torch_geometric", None):
        module.torch_geometric = _view(pyg, typing=_view(pyg.typing, **{flag: False}))


def _mend_linear(module: Any) -> None:
    """`HeteroDictLinear` takes its loop. `HeteroLinear` takes our kernel, as a faster loop."""
    _hide(module, "WITH_GMM")
    layer: Any = getattr(module, "HeteroLinear", None)
    methods = "forward_naive", "forward_segmm", "_update_timing_cache"
    if not all(hasattr(layer, name) for name in methods):  # A PyG that we do not know.
        _hide(module, "WITH_SEGMM")
        return
    from torch_geometric import backend as settings

    def forward_segmm(self: Any, x: Tensor, type_ptr: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # Unless asked, keep our op out of what may be saved.
            if settings.use_segment_matmul is not None:  # noqa: SIM102, as None is no bool there.
                if settings.use_segment_matmul:
                    return _multiply(x, type_ptr, self.weight, self.is_sorted)
        elif _suits_the_kernel(x, self.weight, is_asked=settings.use_segment_matmul):
            return _multiply(x, type_ptr, self.weight, self.is_sorted)
        looped: Tensor = self.forward_naive(x, type_ptr)
        return looped

    layer.forward_segmm = forward_segmm
    layer._update_timing_cache = _prefer_the_kernel
    # The timings are filed under the logarithm of the number of rows, which may be zero.
    module.math = _view(math, log10=lambda rows: math.log10(rows or 1))


def _prefer_the_kernel(self: Any, x: Tensor, type_ptr: Tensor, key: int) -> None:
    """Stands for PyG's race of kernel and loop, which would change the last bits between runs."""
    self._timing_cache[key] = 0.0, 1.0


def _suits_the_kernel(x: Tensor, weight: Tensor, is_asked: bool | None) -> bool:
    return (
        not torch.jit.is_tracing()  # A trace, and ONNX made from it, must run without us.
        and {type(x), type(weight)}.issubset(TENSOR_TYPES)
        and (x.layout, x.dim()) == (torch.strided, 2)
        and x.dtype in FLOATS
        and (is_asked or backend(x.device).name != "reference")
    )


def _multiply(x: Tensor, ptr: Tensor, weight: Tensor, claims_order: bool) -> Tensor:
    """What PyG's loop gives: a tensor of the dtype of `x`, under autocast too."""
    if claims_order:
        # `HGTConv` claims it wrongly, and then the offsets may drop. In the loop, a row keeps what
        # the last type that covers it wrote.
        ptr = ptr.flip(0).cummin(0).values.flip(0)
    # The loop's slices end with `x`, even if there are more types than rows.
    return ops.segment_matmul(x, ptr.clamp(max=x.size(0)), weight).to(x.dtype)


def _mend_softmax(module: Any) -> None:
    """PyG's own softmax, along any axis: `WITH_SOFTMAX` promises that, with no torch-scatter."""
    _hide(module, "WITH_SOFTMAX")
    from torch_geometric.typing import WITH_TORCH_SCATTER

    if WITH_TORCH_SCATTER or not hasattr(module, "segment"):
        return
    along_rows: Callable[..., Tensor] = module.segment

    def segment(src: Tensor, ptr: Tensor, reduce: str) -> Tensor:
        axis = ptr.dim() - 1
        return along_rows(src.transpose(0, axis), ptr.flatten(), reduce).transpose(0, axis)

    module.segment = segment


def _mend_hash_tensor(module: Any) -> None:
    """PyG tells a tensor's kind of map from the flags, and so errs once it is moved or loaded."""
    tensor: Any = getattr(module, "HashTensor", None)
    if not (hasattr(module, "get_hash_map") and hasattr(tensor, "_get")):
        return
    get: Callable[[Any, Tensor], Tensor] = tensor._get

    def get_where_the_map_is(self: Any, query: Tensor) -> Tensor:
        is_ours = isinstance(self._map, CPUHashMap | CUDAHashMap)
        return get(self, query.to(self._map.device()) if is_ours else query)

    def restore(self: Any, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if hasattr(self._map, "categories"):  # Stored without us, so the map is pandas'.
            key = torch.tensor(self._map.categories.to_numpy(), device=self.device)
            self._map = module.get_hash_map(key)

    tensor._get = get_where_the_map_is
    tensor.__setstate__ = restore


_MENDS: dict[str, Callable[[Any], None]] = {
    "hash_tensor": _mend_hash_tensor,
    "nn.conv.rgcn_conv": lambda module: _hide(module, "WITH_SEGMM"),
    "nn.dense.linear": _mend_linear,
    "nn.to_hetero_module": lambda module: _hide(module, "WITH_PYG_LIB"),
    # Torch's sort orders equal keys otherwise than ours, and takes any tensor.
    "utils._index_sort": lambda module: _hide(module, "WITH_INDEX_SORT"),
    "utils._softmax": _mend_softmax,
}
