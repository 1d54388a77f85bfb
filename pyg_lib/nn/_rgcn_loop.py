"""What `RGCNConv` does where no kernel can stand in for PyG's message passing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.rgcn_conv import masked_edge_index
from torch_geometric.typing import Adj

from pyg_lib._runtime.checks import Sizes, check_ids, check_range
from pyg_lib._runtime.modes import has_values
from pyg_lib.nn._observers import is_exporting_to_onnx
from pyg_lib.nn._passing import Passing


class RGCNLoop(Passing, torch_geometric.nn.RGCNConv):
    """Passes messages for one relation after another, through all of PyG's steps and hooks."""

    _stock = torch_geometric.nn.RGCNConv

    @property
    def _has_plain_messages(self) -> bool:
        """Whether the messages are the sources' rows, and nobody changes or watches them."""
        return not (self._replaces_a_step() or self._has_step_hooks())

    def _factors(self, edge_weight: Tensor | None, num_edges: int, num_dst: int) -> Tensor | None:
        """What multiplies each plain message: its weight, and the mask of an explanation."""
        if not torch.jit.is_scripting():
            if edge_weight is not None:
                sizes = Sizes("RGCNConv")
                sizes["edges"] = num_edges
                sizes.bind("edge_weight", edge_weight, ("edges",))
            if self.explain and self._has_plain_messages:
                ones = self.weight.new_ones(num_edges)
                return self.explain_message(ones if edge_weight is None else edge_weight, num_dst)
        return edge_weight

    def _loop(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_type: Tensor,
        edge_weight: Tensor | None,
        weight: Tensor,
        size: tuple[int, int],
    ) -> Tensor:
        """PyG's `forward` cannot be told to loop, and its other path mixes up the relations."""
        edge_type = _checked_relations(edge_type, self.num_relations)
        factors = self._factors(edge_weight, edge_type.size(0), size[1])
        out = self.weight.new_zeros(size[1], self.out_channels)
        for relation in range(self.num_relations):
            if self.comp is not None and not x.is_floating_point():  # `weight` holds the bases.
                matrix = (self.comp[relation] @ weight.flatten(1)).view(weight.shape[1:])
            else:
                matrix = weight[relation]
            sources = x if x.is_floating_point() else matrix[x]
            reduced = self._reduce(sources, edge_index, edge_type == relation, factors, size)
            if matrix.dim() == 3:
                blocks = reduced.unflatten(1, matrix.shape[:2]).transpose(0, 1)
                reduced = (blocks @ matrix).transpose(0, 1).flatten(1)
            elif x.is_floating_point():
                reduced = reduced @ matrix
            out = out + reduced
        return out

    def _reduce(
        self, x: Tensor, graph: Adj, chosen: Tensor, factors: Tensor | None, size: tuple[int, int]
    ) -> Tensor:
        """Passes messages along the `chosen` edges."""
        edges = _chosen_edges(graph, chosen)
        if factors is not None:
            factors = factors[chosen].to(x.dtype).unsqueeze(1)
            if self._has_plain_messages:
                return self._reduce_weighted(x, edges, factors, size[1])
        if self.flow == "target_to_source":
            size = size[1], size[0]
        if not torch.jit.is_scripting():  # noqa: SIM102, or TorchScript would compile the test.
            if self.explain:
                with _mask_of(self, chosen):
                    return self._propagate_unoptimised(x, edges, factors, size)
        if factors is not None:
            return self._propagate_unoptimised(x, edges, factors, size)
        # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
        return self.propagate(edges, x=x, edge_type_ptr=None, size=size)

    def _reduce_weighted(self, x: Tensor, edges: Adj, factors: Tensor, num_dst: int) -> Tensor:
        source, destination = _ends(edges, self.flow)
        messages = x.index_select(0, source) * factors
        return self.aggr_module(messages, destination, dim_size=num_dst, dim=0)

    @torch.jit.unused
    def _propagate_unoptimised(
        self, x: Tensor, edges: Adj, factors: Tensor | None, size: tuple[int, int]
    ) -> Tensor:
        """The `propagate` that PyG generates skips the mask, and when compiled the hooks."""
        is_own = self._has_own_propagate()
        with ExitStack() as stack:
            if factors is not None:
                if is_own or not isinstance(edges, Tensor):
                    raise ValueError(
                        "RGCNConv: 'edge_weight' cannot reach the messages of a layer with its own "
                        "'propagate', or with its own steps or hooks on a SparseTensor"
                    )
                scale = self.register_message_forward_hook(lambda _, inputs, out: out * factors)
                stack.enter_context(scale)
            propagate = self.propagate if is_own else MessagePassing.propagate.__get__(self)
            return propagate(edges, size=size, x=x, edge_type_ptr=None)


@contextmanager
def _mask_of(layer: MessagePassing, chosen: Tensor) -> Iterator[None]:
    """Narrows an explanation's mask to the `chosen` edges for a while."""
    holder = layer._parameters if "_edge_mask" in layer._parameters else vars(layer)
    whole = holder["_edge_mask"]
    if whole is not None and whole.shape == chosen.shape:
        holder["_edge_mask"] = whole[chosen]
    try:
        yield
    finally:
        holder["_edge_mask"] = whole


def as_long(name: str, ids: Tensor) -> Tensor:
    """Torch reads a uint8 index as a mask, and refuses int8 and int16."""
    if not torch.jit.is_scripting():
        check_ids("RGCNConv", name, ids)
    return ids.long()


def _checked_relations(edge_type: Tensor, num_relations: int) -> Tensor:
    if not torch.jit.is_scripting():
        if is_exporting_to_onnx():
            return edge_type.long()
        if has_values(edge_type):  # On a GPU the op could only trip an assertion.
            edge_type = edge_type if edge_type.is_floating_point() else edge_type.long()
            check_range("RGCNConv", "edge_type", edge_type, num_relations)
            return edge_type
    return torch.ops.pyg._checked_ids("RGCNConv", "edge_type", edge_type, num_relations)


def _chosen_edges(graph: Adj, chosen: Tensor) -> Adj:
    if isinstance(graph, Tensor):
        return as_long("edge_index", graph[:, chosen])
    return masked_edge_index(graph, chosen)


def _ends(edges: Adj, flow: str) -> tuple[Tensor, Tensor]:
    """Where the messages start, and where they go."""
    if isinstance(edges, Tensor):
        return (edges[0], edges[1]) if flow == "source_to_target" else (edges[1], edges[0])
    destination, source, _ = edges.coo()
    return source, destination
