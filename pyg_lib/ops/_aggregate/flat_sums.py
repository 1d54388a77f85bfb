"""Collects the terms of a heterogeneous layer, and sorts them into as few `FlatConv`s as can be.

The result names each tensor by its place in a list, so it also serves later batches.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from pyg_lib._runtime.autocast import autocast_dtype
from pyg_lib._runtime.checks import check_features
from pyg_lib._runtime.pick import Pick, picker
from pyg_lib.ops._aggregate.flat_conv import flat_conv
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Normalization, Schema
from pyg_lib.ops._aggregate.flat_layer import FlatConv, Operands
from pyg_lib.ops._aggregate.normalize import self_loops

Output = tuple[Hashable, int]  # With the place of a tensor that has as many rows.

_Edges = tuple[object, Output, Tensor, int, Tensor | None, Tensor | None, Tensor | None]
"""A name, the output, the sources, the place of the edges, their weights, the weight, the bias."""


class _Group(NamedTuple):
    conv: FlatConv
    keys: list[Hashable]
    operands: Pick
    like_outputs: Pick
    edges: Pick
    edge_weights: Pick


class Sums(NamedTuple):
    groups: list[_Group]
    loops: list[tuple[int, int]]
    """The places of a root and of some edges. The root's loops take the places -1, -2 and so on."""

    def run(self, values: Sequence[Any]) -> dict[Hashable, list[Tensor]]:
        """For each key, the parts that add up to its output."""
        if self.loops:
            loops = [self_loops(values[x].shape[0], values[edges]) for x, edges in self.loops]
            values = [*values, *reversed(loops)]
        results: dict[Hashable, list[Tensor]] = {}
        for conv, keys, operands, like_outputs, edges, edge_weights in self.groups:
            tensors = operands(values)
            graph = FlatGraph(
                conv.schema,
                [x.shape[0] for x in tensors[: conv.counts[0]]],
                [like.shape[0] for like in like_outputs(values)],
                edges(values),
                edge_weights(values),
            )
            for key, out in zip(keys, flat_conv(conv, graph, tensors), strict=True):
                results.setdefault(key, []).append(out)
        return results


class _Roots:
    """Outputs that each add one input times some weights. No input serves two of them."""

    def __init__(self) -> None:
        self.terms: dict[Output, tuple[Tensor, list[Tensor]]] = {}
        self.inputs: set[int] = set()

    def accepts(self, output: Output, x: Tensor, weight: Tensor) -> bool:
        if output not in self.terms:
            if id(x) in self.inputs:
                return False
            self.terms[output] = x, []
            self.inputs.add(id(x))
        self.terms[output][1].append(weight)
        return True


class FlatSums:
    """Terms share a call if their widths, dtypes, devices and kinds of reduction are the same."""

    def __init__(self, op: str, place: Callable[[Tensor], int]) -> None:
        self.op, self.place = op, place
        self.edges: dict[tuple[Hashable, str, bool, Normalization | None], list[_Edges]] = (
            defaultdict(list)
        )
        self.roots: dict[Hashable, _Roots] = defaultdict(_Roots)
        self.kinds: dict[Hashable, int] = {}
        self.loops: dict[int, tuple[int, int]] = {}
        self.stand_ins: dict[int, Tensor] = {}

    def add(
        self,
        name: object,
        key: Hashable,
        x: Tensor,
        root: Tensor | None,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        rows: int,
        reduce: str,
        normalization: Normalization | None,
        weight: Tensor | None,
        bias: Tensor | None,
        root_weight: Tensor | None,
    ) -> None:
        """Adds ``reduced @ weight.T + bias + root @ root_weight.T`` to the output `key`."""
        like = x if root is None else root
        if like.shape[0] != rows:
            like = self.stand_ins.setdefault(rows, x.new_empty(rows, 0))
        output, edges = (key, self.place(like)), self.place(edge_index)
        kind = self._kind_of(name, "sources", x, weight, bias)
        group = kind, reduce, edge_weight is not None, normalization
        self.edges[group].append((name, output, x, edges, edge_weight, weight, bias))
        if root is None or root_weight is None:
            return
        kind = self._kind_of(name, "destinations", root, root_weight, None)
        if not self.roots[kind].accepts(output, root, root_weight):  # Then its edges are loops.
            loops, _ = self.loops.setdefault(output[1], (~len(self.loops), edges))
            group = kind, "mean" if reduce == "mean" else "sum", False, None
            self.edges[group].append((name, output, root, loops, None, root_weight, None))

    def _kind_of(
        self, name: object, role: str, x: Tensor, weight: Tensor | None, bias: Tensor | None
    ) -> int:
        """A number for all that the terms of one call share. The first of a kind is checked."""
        shape, device = None if weight is None else weight.shape, x.device
        if shape and bias is not None and (bias.shape != (shape[0],) or bias.device != device):
            raise RuntimeError(
                f"{self.op}: the bias of {name} must have shape [{shape[0]}] on {device}, but it "
                f"has shape {list(bias.shape)} on {bias.device}"
            )
        key = x.shape[1], x.dtype, device, shape, None if weight is None else weight.dtype
        if key in self.kinds:
            return self.kinds[key]
        if weight is not None:
            check_features(self.op, f"the {role} of {name}", x, weight)
        return self.kinds.setdefault(key, len(self.kinds))

    def finish(self) -> Sums:
        groups = []
        for (kind, reduce, _, normalization), edges in self.edges.items():
            roots = self.roots.get(kind)
            fits = roots is not None and all(term[1] in roots.terms for term in edges)
            roots = self.roots.pop(kind) if fits else _Roots()
            groups.append(self._group(edges, roots, reduce, normalization))
        groups += [self._group([], roots, "sum", None) for roots in self.roots.values()]
        return Sums(groups, [(root, edges) for root, (_, edges) in self.loops.items()])

    def _group(
        self, edges: list[_Edges], roots: _Roots, reduce: str, normalization: Normalization | None
    ) -> _Group:
        names, into, xs, places, edge_weights, weights, biases = (
            zip(*edges, strict=True) if edges else [()] * 7
        )
        inputs = {id(x): x for x in (*(x for x, _ in roots.terms.values()), *xs)}
        outputs = dict.fromkeys((*roots.terms, *into))
        sources, destinations = _numbers(inputs, map(id, xs)), _numbers(outputs, into)
        own_roots = [(i, w) for i, (_, each) in enumerate(roots.terms.values()) for w in each]
        own_biases = [(i, b) for i, b in zip(destinations, biases, strict=True) if b is not None]
        own_biases.sort(key=itemgetter(0))

        operands = Operands(
            list(inputs.values()),
            [weight for weight in weights if weight is not None],
            [root for _, root in own_roots],
            [bias for _, bias in own_biases],
        )
        x = operands.inputs[0]
        conv = FlatConv(
            Schema(self.op, names, sources, destinations, normalization),
            reduce,
            operands,
            len(outputs),
            [owner for owner, _ in own_roots],
            [owner for owner, _ in own_biases],
            autocast_dtype(x) if operands.weights or operands.roots else x.dtype,
        )
        return _Group(
            conv,
            [key for key, _ in outputs],
            picker(map(self.place, chain(*operands))),
            picker(like for _, like in outputs),
            picker(places),
            picker(self.place(weight) for weight in edge_weights if weight is not None),
        )


def _numbers(keys: dict[Any, Any], wanted: Any) -> list[int]:
    numbers = {key: number for number, key in enumerate(keys)}
    return [numbers[key] for key in wanted]
