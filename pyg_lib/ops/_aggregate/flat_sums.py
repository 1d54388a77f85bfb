"""Collects the terms of a heterogeneous layer, and sorts them into as few `FlatConv`s as can be."""

from collections import defaultdict
from collections.abc import Hashable
from operator import itemgetter

import torch
from torch import Tensor

from pyg_lib._runtime.modes import autocast_dtype
from pyg_lib.ops._aggregate.flat_conv import flat_conv
from pyg_lib.ops._aggregate.flat_graph import FlatGraph, Normalization, Relation
from pyg_lib.ops._aggregate.flat_layer import FlatConv, Operands
from pyg_lib.ops._aggregate.normalize import self_loops

Output = tuple[Hashable, int]  # With its number of rows.

_Edges = tuple[object, Output, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]
"""A name, the output, the sources, the edges, their weights, the weight and the bias."""


class _Roots:
    """Outputs that each add one input times some weights. No input serves two of them."""

    def __init__(self) -> None:
        self.terms: dict[Output, tuple[Tensor, list[Tensor]]] = {}
        self.inputs: set[int] = set()

    def accepts(self, output: Output, x: Tensor, weight: Tensor) -> bool:
        if output not in self.terms and id(x) not in self.inputs:
            self.terms[output] = x, []
            self.inputs.add(id(x))
        known = self.terms.get(output)
        if known is None or known[0] is not x:
            return False
        known[1].append(weight)
        return True


class FlatSums:
    """Terms share a call if their widths, dtypes, devices and kinds of reduction are the same."""

    def __init__(self, op: str) -> None:
        self.op = op
        self.edges: dict[tuple[Hashable, str, bool, Normalization | None], list[_Edges]] = (
            defaultdict(list)
        )
        self.roots: dict[Hashable, _Roots] = defaultdict(_Roots)
        self.kinds: dict[Hashable, int] = {}
        self.loops: dict[tuple[int, torch.device], Tensor] = {}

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
        output = key, rows
        group = (
            self._kind_of(name, "sources", x, weight),
            reduce,
            edge_weight is not None,
            normalization,
        )
        self.edges[group].append((name, output, x, edge_index, edge_weight, weight, bias))
        if root is None or root_weight is None:
            return
        kind = self._kind_of(name, "destinations", root, root_weight)
        if not self.roots[kind].accepts(
            output, root, root_weight
        ):  # Then it is a relation of loops.
            if (place := (rows, root.device)) not in self.loops:
                self.loops[place] = self_loops(rows, edge_index)
            group = kind, "mean" if reduce == "mean" else "sum", False, None
            self.edges[group].append(
                (name, output, root, self.loops[place], None, root_weight, None)
            )

    def _kind_of(self, name: object, role: str, x: Tensor, weight: Tensor | None) -> int:
        """A number for all that the terms of one call share. The first of a kind is checked."""
        of_weight = None if weight is None else (weight.shape, weight.dtype)
        key = x.shape[1], x.dtype, x.device, of_weight
        if key in self.kinds:
            return self.kinds[key]
        if weight is not None and (x.shape[1], autocast_dtype(x), x.device) != (
            weight.shape[1], autocast_dtype(weight), weight.device,
        ):  # fmt: skip
            raise RuntimeError(
                f"{self.op}: the {role} of {name} must have {weight.shape[1]} features of "
                f"{weight.dtype} on {weight.device}, but they are {x.dtype} {list(x.shape)} on "
                f"{x.device}"
            )
        return self.kinds.setdefault(key, len(self.kinds))

    def run(self) -> dict[Hashable, list[Tensor]]:
        """For each key, the parts that add up to its output."""
        results: dict[Hashable, list[Tensor]] = {}
        for (kind, reduce, _, normalization), edges in self.edges.items():
            roots = self.roots.get(kind)
            if roots is not None and all(term[1] in roots.terms for term in edges):
                self._run(edges, self.roots.pop(kind), reduce, normalization, results)
            else:
                self._run(edges, _Roots(), reduce, normalization, results)
        for roots in self.roots.values():
            self._run([], roots, "sum", None, results)
        return results

    def _run(
        self,
        edges: list[_Edges],
        roots: _Roots,
        reduce: str,
        normalization: Normalization | None,
        results: dict[Hashable, list[Tensor]],
    ) -> None:
        inputs = [x for x, _ in roots.terms.values()]
        sources = {id(x): number for number, x in enumerate(inputs)}
        outputs = {output: number for number, output in enumerate(roots.terms)}
        relations, weights, biases = [], [], []
        for name, output, x, edge_index, edge_weight, weight, bias in edges:
            if (source := sources.setdefault(id(x), len(inputs))) == len(inputs):
                inputs.append(x)
            destination = outputs.setdefault(output, len(outputs))
            relations.append(Relation(name, source, destination, edge_index, edge_weight))
            if weight is not None:
                weights.append(weight)
            if bias is not None:
                biases.append((destination, bias))
        biases.sort(key=itemgetter(0))
        by_output = [each for _, each in roots.terms.values()]
        root_weights = [weight for each in by_output for weight in each]

        rows = [x.shape[0] for x in inputs], [count for _, count in outputs]
        conv = FlatConv(
            FlatGraph(self.op, *rows, relations, normalization),
            reduce,
            [number for number, each in enumerate(by_output) for _ in each],
            [destination for destination, _ in biases],
            inputs[0].dtype,
            (weights or root_weights or inputs)[0].dtype,
            autocast_dtype(inputs[0]) if weights or root_weights else inputs[0].dtype,
        )
        outs = flat_conv(
            conv, Operands(inputs, weights, root_weights, [bias for _, bias in biases])
        )
        for (key, _), out in zip(outputs, outs, strict=True):
            results.setdefault(key, []).append(out)
