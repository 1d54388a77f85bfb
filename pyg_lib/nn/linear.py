"""The linear layers. They add no state to PyG's."""

from typing import Any, cast

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn.parameter import UninitializedParameter, is_lazy

from pyg_lib._runtime.modes import TENSOR_TYPES
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import has_gradient_hooks, has_hooks, is_exporting_to_onnx, overrides
from pyg_lib.ops import TypePlan, grouped_matmul, typed_matmul

# From this many types on, one grouped call is faster than a call for each. On a CPU it never is.
_FEWEST_GROUPED = {"cuda": 8}


class HeteroLinear(torch_geometric.nn.HeteroLinear):
    """PyG's `HeteroLinear`, with its arguments, on `typed_matmul`.

        out[i] = x[i] @ weight[type_vec[i]] + bias[type_vec[i]]

    The types may come in any order, whatever `is_sorted` claims. Errors are those of the op.

    Examples:
        >>> linear, x = HeteroLinear(4, 8, num_types=2), torch.randn(3, 4)
        >>> out = linear(x, torch.tensor([1, 0, 1]))
        >>> torch.allclose(out[0], x[0] @ linear.weight[1] + linear.bias[1], atol=1e-5)
        True
    """

    # TorchScript reads this property once, and compiles only the branch that it chooses.
    __constants__ = __jit_unused_properties__ = ("_unfused_product",)
    weight: Tensor

    def forward(self, x: Tensor, type_vec: Tensor | TypePlan) -> Tensor:
        """Maps `x` [..., in] to [..., out]. `type_vec` [...] may be on the CPU, or be a plan."""
        if isinstance(type_vec, TypePlan):
            return self._multiply(x, type_vec)
        if x.dim() > 2 and type_vec.shape == x.shape[:-1]:
            out = self._multiply(x.flatten(0, -2), type_vec.flatten())
            return out.unflatten(0, type_vec.shape)
        return self._multiply(x, type_vec)

    def _multiply(self, x: Tensor, types: Tensor | TypePlan) -> Tensor:
        if not torch.jit.is_scripting():
            obstacles.note(self, None)
            if isinstance(types, Tensor) and is_exporting_to_onnx():
                return self._multiply_type_by_type(x, types)
        if self._unfused_product is None:
            return typed_matmul(x, types, self.weight, self.bias)
        if not torch.jit.is_scripting():
            obstacles.note(self, obstacles.COMPLEX if x.is_complex() else obstacles.REPLACED)
        if isinstance(types, TypePlan):
            return self._multiply_sorted(x, types)
        return self._multiply_sorted(x, TypePlan(types.to(x.device), self.weight.size(0)))

    @property
    def _unfused_product(self) -> str | None:
        """The one of PyG's two products that must run in place of our kernel, if any."""
        for method in "forward_naive", "forward_segmm":
            if overrides(self, torch_geometric.nn.HeteroLinear, method):
                return method
        return "forward_naive" if self.weight.is_complex() else None

    def _multiply_sorted(self, x: Tensor, plan: TypePlan) -> Tensor:
        ptr, order = plan._tensors[0].long(), plan._tensors[1].long()
        if self._unfused_product == "forward_naive":
            out = self.forward_naive(x[order], ptr)
        else:
            out = self.forward_segmm(x[order], ptr)
        if self.bias is not None:
            out = out + self.bias.repeat_interleave(ptr.diff(), dim=0, output_size=x.shape[0])
        return out[order.argsort()]

    def _multiply_type_by_type(self, x: Tensor, types: Tensor) -> Tensor:
        types = types.to(x.device, torch.int64)
        out = x.new_zeros(x.shape[0], self.weight.shape[2])
        for each, matrix in enumerate(self.weight):
            rows = (types == each).nonzero().squeeze(1)
            out = out.index_put((rows,), x.index_select(0, rows) @ matrix)
        return out if self.bias is None else out + self.bias[types]

    @torch.jit.unused
    def _is_lazy(self) -> bool:
        # Reading the attribute would run a parametrization, which may have a state.
        return is_lazy(self._parameters.get("weight"))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A lazy parameter cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self._is_lazy())
        if self._is_lazy() and self.bias is not None and not keep_vars:
            destination[f"{prefix}bias"] = self.bias.detach()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """As for PyG's `Linear`, the layer ends up lazy if and only if the stored one was."""
        stored = state_dict.get(f"{prefix}weight")
        if stored is not None and is_lazy(stored) and not self._is_lazy():
            self.in_channels = -1
            like: dict[str, Any] = {"device": self.weight.device, "dtype": self.weight.dtype}
            self.weight = UninitializedParameter(**like)
            self._hook = self.register_forward_pre_hook(self.initialize_parameters)
        elif stored is not None and self._is_lazy() and not is_lazy(stored):
            self.in_channels = stored.shape[-2]
            shape = self.num_types, self.in_channels, self.out_channels
            cast(UninitializedParameter, self.weight).materialize(shape)
            self._hook.remove()
            del self._hook
        super()._load_from_state_dict(state_dict, prefix, *args)


class HeteroDictLinear(torch_geometric.nn.HeteroDictLinear):
    """PyG's `HeteroDictLinear`, with its arguments. From 8 types on a GPU, one `grouped_matmul`.

        out[key] = lins[key](x_dict[key])

    Each [N, in] becomes [N, out], where N and in may differ by type.

    Raises:
        RuntimeError: If an input's width is not that of its type.

    Examples:
        >>> linear = HeteroDictLinear({"user": 4, "item": 2}, 8)
        >>> out = linear({"item": torch.randn(5, 2), "user": torch.randn(3, 4)})
        >>> {key: tuple(each.shape) for key, each in out.items()}
        {'user': (3, 8), 'item': (5, 8)}
    """

    def forward(self, x_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """The outputs come in the layer's order of types. As in PyG, other keys give none."""
        out_dict: dict[str, Tensor] = {}
        if not torch.jit.is_scripting():
            out_dict = self._multiply_together(x_dict)
            if out_dict:
                return out_dict
        for key, linear in self.lins.items():
            if key in x_dict:
                out_dict[key] = linear(x_dict[key])
        return out_dict

    @torch.jit.unused
    def _multiply_together(self, x_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """Nothing, if one call cannot stand in for the inner layers or would be no faster."""
        linears = {key: linear for key, linear in self.lins.items() if key in x_dict}
        xs = [x_dict[key] for key in linears]
        if not xs or len(xs) < _FEWEST_GROUPED.get(xs[0].device.type, len(xs) + 1):
            obstacles.note(self, obstacles.FEW_TYPES)
            return {}
        obstacles.note(self, obstacles.MIXED)
        kind = xs[0].dtype, xs[0].device, torch.strided, 2
        if (
            any((x.dtype, x.device, x.layout, x.dim()) != kind for x in xs)
            or not xs[0].is_floating_point()
            or not all(map(_is_plain, linears.values()))
            or is_exporting_to_onnx()
        ):
            return {}
        biases = [linear.bias for linear in linears.values() if linear.bias is not None]
        if len(biases) not in (0, len(xs)):
            return {}
        obstacles.note(self, None)
        weights = [linear.weight.t() for linear in linears.values()]
        return dict(zip(linears, grouped_matmul(xs, weights, biases or None), strict=True))


def _is_plain(linear: torch.nn.Module) -> bool:
    """Whether a call is one product and no more. A quantised weight has a class of its own."""
    return (
        type(linear) is torch_geometric.nn.Linear
        and not has_hooks(linear)
        and not overrides(linear, torch_geometric.nn.Linear, "forward")
        and type(linear.weight) in TENSOR_TYPES
        and (torch.compiler.is_compiling() or not any(map(has_gradient_hooks, linear.parameters())))
    )
