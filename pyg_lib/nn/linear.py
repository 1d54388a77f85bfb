"""The linear layers. They add no state to PyG's, so `accelerate` need only change the class."""

import torch
import torch_geometric.nn
from torch import Tensor

from pyg_lib.nn._hooks import has_hooks
from pyg_lib.ops import TypePlan, grouped_matmul, typed_matmul

# From this many types on, one grouped call is faster on a GPU than a call for each.
_FEWEST_GROUPED = 8


class HeteroLinear(torch_geometric.nn.HeteroLinear):
    """PyG's layer on `typed_matmul`. It ignores `is_sorted`, which `HGTConv` claims wrongly."""

    def forward(self, x: Tensor, type_vec: Tensor | TypePlan) -> Tensor:
        """Maps `x` [*, in] to [*, out]. `type_vec` [*] may be on the CPU, or be a plan."""
        if isinstance(type_vec, Tensor):  # noqa: SIM102, since TorchScript narrows types this way.
            if x.dim() > 2 and type_vec.shape == x.shape[:-1]:
                out = typed_matmul(x.flatten(0, -2), type_vec.flatten(), self.weight, self.bias)
                return out.unflatten(0, type_vec.shape)
        return typed_matmul(x, type_vec, self.weight, self.bias)


class HeteroDictLinear(torch_geometric.nn.HeteroDictLinear):
    """PyG's layer on `grouped_matmul`, with each output under its own key."""

    def forward(self, x_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """The outputs come in the layer's order of types. Unknown keys are ignored."""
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
        if len(xs) < _FEWEST_GROUPED or not xs[0].is_cuda:
            return {}
        kind = xs[0].dtype, xs[0].device, torch.strided, 2
        if any((x.dtype, x.device, x.layout, x.dim()) != kind for x in xs) or any(
            type(linear) is not torch_geometric.nn.Linear or has_hooks(linear)
            for linear in linears.values()
        ):
            return {}
        biases = [bias for linear in linears.values() if (bias := linear.bias) is not None]
        if len(biases) not in (0, len(xs)):
            return {}
        weights = [linear.weight.t() for linear in linears.values()]
        return dict(zip(linears, grouped_matmul(xs, weights, biases or None), strict=True))
