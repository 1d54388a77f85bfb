"""The relational graph convolution."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_lib._runtime.checks import shape_of
from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.modes import (
    has_values,
    is_capturing,
    is_exporting,
    is_jit_tracing,
    is_readable,
)
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._observers import is_exporting_to_onnx
from pyg_lib.nn._obstacles import Obstacle
from pyg_lib.nn._rgcn_loop import RGCNLoop, as_long
from pyg_lib.ops import RelationPlan, relational_matmul
from pyg_lib.ops._graph.replan import replan
from pyg_lib.ops._relational.bases import look_up_in_bases


class RGCNConv(RGCNLoop):
    """PyG's `RGCNConv` on `relational_matmul`, with the results of its loop. By default:

        out[i] = sum(mean(x[j] for j into i under r) @ weight[r] for r) + x[i] @ root + bias

    It maps `x` [N, in], `edge_index` [2, E] and `edge_type` [E] to [N, out]. As in PyG, `x` may
    also be ids, None, or a pair of sources and destinations.

    Args:
        in_channels: As for PyG's layer.
        *args: As for PyG's layer.
        cached: Keeps the plan of the last graph, and sorts the edges again only if they differ.
        **kwargs: As for PyG's layer.

    Raises:
        RuntimeError: If an edge names no node or no relation, or a shape does not fit.
        ValueError: If a layer with `num_blocks` gets no features.

    Examples:
        >>> conv, x = RGCNConv(4, 8, num_relations=2, bias=False), torch.randn(3, 4)
        >>> out = conv(x, torch.tensor([[1, 2], [0, 0]]), torch.tensor([1, 1]))
        >>> torch.allclose(out[0], x[1:].mean(0) @ conv.weight[1] + x[0] @ conv.root, atol=1e-5)
        True
    """

    # TorchScript reads these two properties once, and compiles only the branches that they choose.
    __constants__ = __jit_unused_properties__ = ("_has_plain_messages", "_fused_reduction")
    cached: bool
    _cached_plan: RelationPlan | None

    def __init__(
        self, in_channels: int | tuple[int, int], *args: Any, cached: bool = False, **kwargs: Any
    ) -> None:
        if not isinstance(in_channels, tuple | list):
            in_channels = as_count("RGCNConv", "in_channels", in_channels)
        super().__init__(in_channels, *args, **kwargs)
        self.cached = cached
        self._read_counts()

    def _read_counts(self) -> None:
        """PyG keeps a count as it came, which may be a tensor such as `edge_type.max() + 1`."""
        for name in "num_relations", "in_channels_l", "out_channels", "num_bases", "num_blocks":
            if (count := getattr(self, name)) is not None:
                setattr(self, name, as_count("RGCNConv", name, count))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # The plan follows a move only on the next call, and the reader may have no GPU.
        if (plan := state.get("_cached_plan")) is not None and not self.weight.is_meta:
            state["_cached_plan"] = plan.to(self.weight.device)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._read_counts()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cached_plan = None

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor] | None,
        edge_index: Tensor | SparseTensor | RelationPlan,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """As PyG's. A `RelationPlan` may stand for `edge_index` and `edge_type`.

        `edge_weight` [E] multiplies each edge's message. A mean still divides by their number.
        """
        x_src, x_dst = self._nodes(x)
        if self.num_blocks is not None and not x_src.is_floating_point():
            raise ValueError(
                f"RGCNConv: with 'num_blocks', 'x' must hold features, but it is {x_src.dtype}"
            )
        weight = self.weight
        if self.comp is not None and x_src.is_floating_point():  # Ids pick from the bases.
            weight = (self.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])
        size = x_src.size(0), x_dst.size(0)
        out = self._convolve(x_src, edge_index, edge_type, edge_weight, weight, size)

        root, bias = self.root, self.bias
        if root is not None:
            if bias is not None and x_dst.is_floating_point():
                return out + torch.addmm(bias, x_dst, root)
            out = out + (x_dst @ root if x_dst.is_floating_point() else root[x_dst])
        return out if bias is None else out + bias

    def _nodes(self, x: Tensor | tuple[Tensor | None, Tensor] | None) -> tuple[Tensor, Tensor]:
        """The sources and the destinations."""
        if isinstance(x, tuple):
            return self._features_or_ids(x[0]), self._features_or_ids(x[1])
        nodes = self._features_or_ids(x)
        return nodes, nodes

    def _features_or_ids(self, x: Tensor | None) -> Tensor:
        if x is None:
            return torch.arange(self.in_channels_l, device=self.weight.device)
        return x if x.is_floating_point() else as_long("x", x)

    def _convolve(
        self,
        x: Tensor,
        graph: Tensor | SparseTensor | RelationPlan,
        edge_type: Tensor | None,
        edge_weight: Tensor | None,
        weight: Tensor,
        size: tuple[int, int],
    ) -> Tensor:
        """All but the root's part."""
        if not torch.jit.is_scripting():
            self._note_obstacle(graph)
        if isinstance(graph, SparseTensor):
            return self._loop(x, graph, _required(graph.storage.value()), edge_weight, weight, size)
        reduce = self._fused_reduction
        if isinstance(graph, RelationPlan):
            _check_plan(graph, edge_type, size, self.num_relations)
            if reduce is not None and self.flow == "source_to_target":
                return self._fused(x, graph, edge_weight, weight, reduce)
            edge_index, relations = graph.edges()
        else:
            edge_index, relations = graph, _required(edge_type)
            if relations.is_cpu:
                relations = relations.to(edge_index.device)
        if reduce is None:
            return self._loop(x, edge_index, relations, edge_weight, weight, size)
        return self._fused(x, self._plan(edge_index, relations, size), edge_weight, weight, reduce)

    @property
    def _fused_reduction(self) -> str | None:
        """None if the layer must loop over the relations."""
        reduce = self._reduction()
        return None if isinstance(reduce, Obstacle) or is_exporting_to_onnx() else reduce

    def _note_obstacle(self, graph: object) -> None:
        reduce = obstacles.EDGES if isinstance(graph, SparseTensor) else self._reduction()
        obstacles.note(self, reduce if isinstance(reduce, Obstacle) else None)

    def _fused(
        self, x: Tensor, plan: RelationPlan, edge_weight: Tensor | None, weight: Tensor, reduce: str
    ) -> Tensor:
        if not x.is_floating_point():  # As in any index, a negative id counts from the end.
            x = torch.where((x < 0) & (x >= -weight.size(1)), x + weight.size(1), x)
        elif reduce in ("max", "min") and self.root is None:
            x = x.clone()  # Backward reads it, and PyG's layer lets the caller change it.
        factors = self._factors(edge_weight, plan.num_edges, plan.size[1])
        if factors is not None:
            factors = factors.to(self.weight.dtype)
        comp = self.comp
        if comp is not None and not x.is_floating_point():
            return look_up_in_bases(x, plan, weight, comp, factors, reduce).to(self.weight.dtype)
        return relational_matmul(x, plan, weight, factors, reduce).to(self.weight.dtype)

    def _plan(self, edge_index: Tensor, edge_type: Tensor, size: tuple[int, int]) -> RelationPlan:
        if self.flow == "target_to_source":
            edge_index = edge_index.flip(0)
        if not self.cached or _is_being_stored():
            return RelationPlan(edge_index, edge_type, self.num_relations, size)
        known = self._cached_plan
        if known is None:
            plan = RelationPlan(edge_index, edge_type, self.num_relations, size)
        else:
            plan = replan(known, edge_index, edge_type, self.num_relations, size)
        if _can_keep(plan, edge_index, known is None):
            self._cached_plan = plan
        return plan


def _is_being_stored() -> bool:
    """A traced or exported program would hold a cached plan as a constant."""
    if not torch.jit.is_scripting():
        return is_jit_tracing() or is_exporting()
    return False


def _can_keep(plan: RelationPlan, edge_index: Tensor, is_first: bool) -> bool:
    if not torch.jit.is_scripting():
        if torch.compiler.is_compiling():
            return is_first  # Each new plan would compile the layer again.
        if is_capturing(edge_index):  # It would have no values until a replay.
            return False
        # A later plan from the registered op is a copy.
        return is_readable(plan._tensors[0]) and (is_first or has_values(edge_index))
    return True


def _check_plan(
    plan: RelationPlan, edge_type: Tensor | None, size: tuple[int, int], num_relations: int
) -> None:
    if edge_type is not None:
        raise ValueError(
            "RGCNConv: 'edge_type' must be None if 'edge_index' is a plan, which holds the types"
        )
    if plan.size != size or plan.num_relations != num_relations:
        raise RuntimeError(
            f"RGCNConv: the plan in 'edge_index' must have size {size} and {num_relations} "
            f"relations, but it has size {plan.size} and {plan.num_relations}"
        )


def _required(edge_type: Tensor | None) -> Tensor:
    if edge_type is None:
        raise ValueError("RGCNConv: 'edge_type' must be given, unless 'edge_index' holds the types")
    if not torch.jit.is_scripting():
        shape_of("RGCNConv", "edge_type", edge_type, ("edges",))
    return edge_type
