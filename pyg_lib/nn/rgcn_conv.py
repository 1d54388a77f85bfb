"""The relational graph convolution."""

from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.nn.conv.rgcn_conv import masked_edge_index
from torch_geometric.typing import Adj, SparseTensor

from pyg_lib.nn._generated import is_generated, keep_in_this_process
from pyg_lib.nn._hooks import has_hooks
from pyg_lib.ops import RelationPlan, relational_matmul

_REDUCTIONS = {SumAggregation: "sum", MeanAggregation: "mean"}
_MESSAGE_HOOKS = [
    f"_{step}_forward{kind}_hooks"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for kind in ("_pre", "")
]


class RGCNConv(torch_geometric.nn.RGCNConv):
    """PyG's layer on `relational_matmul`, with the results of its loop over the relations.

    Args:
        *args: As for PyG's layer.
        cached: Plans the first graph and uses that plan in all later calls, until
            `reset_parameters`. A graph of another size is refused.
        **kwargs: As for PyG's layer.
    """

    __constants__ = ("_has_own_messages",)
    _has_own_messages = False
    cached: bool
    _cached_plan: RelationPlan | None

    def __init__(self, *args: Any, cached: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cached = cached

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._has_own_messages |= "propagate" in vars(cls) or any(
            getattr(cls, step) is not getattr(RGCNConv, step)
            for step in ("message", "aggregate", "message_and_aggregate", "update")
        )

    def _set_jittable_templates(self, *args: Any, **kwargs: Any) -> None:
        super()._set_jittable_templates(*args, **kwargs)
        if type(self) is not RGCNConv:  # Only a subclass can be pickled whole, and not by name.
            keep_in_this_process(type(self))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        if is_generated(state.get("propagate"), type(self)):  # Left by `explain`, for one.
            del state["propagate"]
        # The plan follows a move only on the next call, and the reader may have no GPU.
        if (plan := state.get("_cached_plan")) is not None and not self.weight.is_meta:
            state["_cached_plan"] = plan.to(self.weight.device)
        return state

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cached_plan = None

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor] | None,
        edge_index: Tensor | SparseTensor | RelationPlan,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """As PyG's. A `RelationPlan` may stand for `edge_index` and `edge_type`."""
        x_src = x[0] if isinstance(x, tuple) else x
        if x_src is None:
            x_src = torch.arange(self.in_channels_l, device=self.weight.device)
        x_dst = x[1] if isinstance(x, tuple) else x_src
        size = x_src.size(0), x_dst.size(0)
        if self.num_blocks is not None and not x_src.is_floating_point():
            raise ValueError(
                f"RGCNConv: with 'num_blocks', 'x' must hold features, but it is {x_src.dtype}"
            )

        weight = self.weight
        if self.comp is not None:
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        if isinstance(edge_index, RelationPlan):
            _check_plan(edge_index, size, self.num_relations)
        reduce = self._fused_reduction()
        if isinstance(edge_index, SparseTensor):
            out = self._loop(x_src, edge_index, _required(edge_index.storage.value()), weight, size)
        elif reduce is None:
            edges, relations = _as_tensors(edge_index, edge_type)
            out = self._loop(x_src, edges, relations, weight, size)
        else:
            plan = self._plan(edge_index, edge_type, size)
            out = relational_matmul(x_src, plan, weight, reduce=reduce).to(self.weight.dtype)

        root, bias = self.root, self.bias
        if root is not None:
            if bias is not None and x_dst.is_floating_point():
                return out + torch.addmm(bias, x_dst, root)
            out = out + (x_dst @ root if x_dst.is_floating_point() else root[x_dst])
        return out if bias is None else out + bias

    def _fused_reduction(self) -> str | None:
        """None if the aggregation has no kernel, or if someone changes or watches the messages."""
        if self._has_own_messages:
            return None
        if torch.jit.is_scripting():  # Scripted layers run no hooks.
            return "mean" if self.aggr == "mean" else "sum" if self.aggr in ("add", "sum") else None
        if self.explain or any(getattr(self, hooks) for hooks in _MESSAGE_HOOKS):
            return None
        reduce = _REDUCTIONS.get(type(self.aggr_module))
        return None if reduce is None or has_hooks(self.aggr_module) else reduce

    def _plan(
        self, edges: Tensor | RelationPlan, edge_type: Tensor | None, size: tuple[int, int]
    ) -> RelationPlan:
        if isinstance(edges, RelationPlan) and self.flow == "source_to_target":
            return edges
        edge_index, relations = _as_tensors(edges, edge_type)

        plan = self._cached_plan
        if self.cached and plan is not None:
            if plan.size != size or plan.num_edges != edge_index.size(-1):
                raise RuntimeError(
                    f"RGCNConv: with cached=True the graph must stay the one of {plan.num_edges} "
                    f"edges and size {plan.size}, but 'edge_index' has {edge_index.size(-1)} edges "
                    f"and 'x' gives size {size}. Use cached=False if the graph changes"
                )
            if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the test.
                if plan.device != edge_index.device:
                    self._cached_plan = plan = plan.to(edge_index.device)
            return plan

        if self.flow == "target_to_source":
            edge_index = edge_index.flip(0)
        plan = RelationPlan(edge_index, relations, self.num_relations, size)
        if self.cached:
            self._cached_plan = plan
        return plan

    def _loop(
        self, x: Tensor, edge_index: Adj, edge_type: Tensor, weight: Tensor, size: tuple[int, int]
    ) -> Tensor:
        """PyG's `forward` cannot be told to loop, and its other path mixes up the relations."""
        out = self.weight.new_zeros(size[1], self.out_channels)
        for relation in range(self.num_relations):
            chosen = masked_edge_index(edge_index, edge_type == relation)
            matrix = weight[relation]
            sources = x if x.is_floating_point() else matrix[x]
            if not torch.jit.is_scripting() and self.explain is True:
                # In a subclass, PyG may leave its generated `propagate`, which skips the mask.
                reduced = MessagePassing.propagate(
                    self, chosen, size, x=sources, edge_type_ptr=None
                )
            else:
                # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
                reduced = self.propagate(chosen, x=sources, edge_type_ptr=None, size=size)
            if matrix.dim() == 3:
                blocks = reduced.unflatten(1, matrix.shape[:2]).transpose(0, 1)
                reduced = (blocks @ matrix).transpose(0, 1).flatten(1)
            elif x.is_floating_point():
                reduced = reduced @ matrix
            out = out + reduced
        return out


def _check_plan(plan: RelationPlan, size: tuple[int, int], num_relations: int) -> None:
    if plan.size != size or plan.num_relations != num_relations:
        raise RuntimeError(
            f"RGCNConv: the plan in 'edge_index' must have size {size} and {num_relations} "
            f"relations, but it has size {plan.size} and {plan.num_relations}"
        )


def _as_tensors(edges: Tensor | RelationPlan, edge_type: Tensor | None) -> tuple[Tensor, Tensor]:
    if isinstance(edges, RelationPlan):
        return edges.edges()
    return edges, _required(edge_type)


def _required(edge_type: Tensor | None) -> Tensor:
    if edge_type is None:
        raise ValueError("RGCNConv: 'edge_type' must be given, unless 'edge_index' holds the types")
    return edge_type
