"""A convolution for each edge type."""

import functools
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn.conv.hetero_conv import group
from torch_geometric.nn.module_dict import ModuleDict

from pyg_lib.nn._siblings import Call, can_run_together, run_together

_edge_type_of = functools.lru_cache(maxsize=1 << 16)(ModuleDict.to_external_key)


class HeteroConv(torch_geometric.nn.HeteroConv):
    """PyG's `HeteroConv`, with its arguments. The fused convolutions in it run as one.

        out[dst] = aggr(convs[t]((x[src], x[dst]), edge_index[t]) for t from src into dst)

    It maps dictionaries of [N, in] by node type and of [2, E] by edge type to one of [N, out], for
    the node types that an edge type leads to. `accelerate` converts PyG's layers inside it. The
    outputs share an autograd node: to run backward from one at a time, pass `retain_graph=True`.

    Raises:
        RuntimeError: For an id beyond its node type, or a wrong width. It names the edge type.

    Examples:
        >>> knows, likes = ("user", "knows", "user"), ("user", "likes", "user")
        >>> conv = HeteroConv({each: GINConv(torch.nn.Identity()) for each in (knows, likes)})
        >>> x = {"user": torch.tensor([[1.0], [10.0]])}
        >>> out = conv(x, {knows: torch.tensor([[0], [1]]), likes: torch.tensor([[1], [0]])})
        >>> out["user"].flatten()  # Each layer adds a node's own row.
        tensor([12., 21.])
    """

    _stock_forward = torch_geometric.nn.HeteroConv.forward

    def forward(self, *args_dict: Any, **kwargs_dict: Any) -> dict[str, Any]:
        if not (
            can_run_together()
            and torch_geometric.nn.HeteroConv.forward is HeteroConv._stock_forward
            and type(self.convs) is ModuleDict
            and all(name.endswith("_dict") for name in kwargs_dict)
        ):
            return super().forward(*args_dict, **kwargs_dict)

        adds_up, layers = self.aggr in ("sum", "mean"), self.convs._modules
        dicts = *args_dict, *kwargs_dict.values()
        totals, counts = run_together(
            "HeteroConv",
            self,
            layers.values(),
            (adds_up, tuple(layers), tuple(kwargs_dict), *(tuple(each.keys()) for each in dicts)),
            list(chain.from_iterable(each.values() for each in dicts)),
            lambda: self._calls(args_dict, kwargs_dict, adds_up),
        )
        if self.aggr == "sum" and not torch.is_autocast_enabled("cuda"):
            return totals
        if adds_up:
            return {node: self._finish(total, counts[node]) for node, total in totals.items()}
        into: dict[str, list[Tensor]] = {}
        for edge_type, total in totals.items():
            into.setdefault(edge_type[2], []).append(total)
        return {node: group(each, self.aggr) for node, each in into.items()}

    def _calls(
        self, args_dict: Sequence[Any], kwargs_dict: dict[str, Any], adds_up: bool
    ) -> list[Call]:
        keywords = {name.removesuffix("_dict"): values for name, values in kwargs_dict.items()}
        given = set().union(*(each.keys() for each in (*args_dict, *keywords.values())))
        calls = []
        for key, layer in self.convs._modules.items():
            if (edge_type := _edge_type_of(key)) in given:
                args = [value for _, value in _pick(edge_type, enumerate(args_dict))]
                kwargs = dict(_pick(edge_type, keywords.items())) if keywords else {}
                total = edge_type[2] if adds_up else edge_type
                calls.append(Call(edge_type, layer, args, kwargs, total))
        return calls

    def _finish(self, total: Tensor, edge_types: int) -> Tensor:
        if edge_types == 1:
            return total
        if self.aggr == "mean":
            return total / edge_types
        # PyG calls `torch.sum`, which autocast runs in float32 on a GPU.
        is_widened = total.is_cuda and total.itemsize == 2 and torch.is_autocast_enabled("cuda")
        return total.float() if is_widened else total


def _pick(
    edge_type: tuple[str, str, str], dicts: Iterable[tuple[Any, Any]]
) -> list[tuple[Any, Any]]:
    """From each named dictionary, the entry of the edge type or else those of its node types."""
    source, _, destination = edge_type
    picked = []
    for name, values in dicts:
        if edge_type in values:
            picked.append((name, values[edge_type]))
        elif source == destination and source in values:
            picked.append((name, values[source]))
        elif source in values or destination in values:
            picked.append((name, (values.get(source), values.get(destination))))
    return picked
