"""Makes the copies of a layer in a `to_hetero` model run as one. Pickles name this module."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from pyg_lib.nn._attention import Attention
from pyg_lib.nn._conv import Conv
from pyg_lib.nn._siblings import Call, can_run_together, run_together

_Calls = Sequence[tuple[str, Sequence[Any], dict[str, Any], int]]


class Copies(torch.nn.ModuleDict):
    """One convolution for each edge type."""

    def forward(self, calls: _Calls) -> Any:
        """Each call has a key, its arguments, and the number of the result that it is added to."""
        if can_run_together():
            return self._run_together(calls)
        totals: dict[int, Any] = {}
        for key, args, kwargs, total in calls:
            out = self[key](*args, **kwargs)
            totals[total] = totals[total] + out if total in totals else out
        return totals

    def _run_together(self, calls: _Calls) -> dict[int, Any]:
        layers = self._modules
        layout: list[Any] = [tuple(layers)]
        arguments: list[Any] = []
        for key, args, kwargs, total in calls:
            layout += key, total, len(args), tuple(kwargs)
            arguments += *args, *kwargs.values()

        def named() -> list[Call]:
            return [Call(repr(call[0]), layers[call[0]], *call[1:]) for call in calls]

        return run_together("to_hetero", self, layers.values(), tuple(layout), arguments, named)[0]


def fuse_copies(model: GraphModule, spared: set[torch.nn.Module]) -> None:
    """Replaces each run of calls into one dictionary, and the sums after it, by one call."""
    runs = [(path, run) for path, run in _runs(model) if model.get_submodule(path) not in spared]
    for path, run in runs:
        model.get_submodule(path).__class__ = Copies
        sums = _sums_of(run)
        total_of = {leaf: number for number, leaves in enumerate(sums.values()) for leaf in leaves}
        calls = [
            (str(node.target).rpartition(".")[2], node.args, dict(node.kwargs), total_of[node])
            for node in run
        ]
        with model.graph.inserting_before(run[0]):
            fused = model.graph.call_module(path, (calls,))
            for number, root in enumerate(sums):
                root.replace_all_uses_with(
                    model.graph.call_function(operator.getitem, (fused, number))
                )
        for root in sums:
            _erase(root, run)
    if runs:
        model.recompile()


def _runs(model: GraphModule) -> Iterator[tuple[str, list[Node]]]:
    """Neighbouring calls of convolutions in one dictionary, of which none needs another."""
    runs: list[tuple[str, dict[Node, None]]] = []
    for node in model.graph.nodes:
        path = str(node.target).rpartition(".")[0] if node.op == "call_module" else ""
        if not (path and _holds_copies(model, path)):
            continue
        last_path, run = runs[-1] if runs else ("", {})
        if (
            path != last_path
            or node.prev not in run
            or not run.keys().isdisjoint(node.all_input_nodes)
        ):
            runs.append((path, run := {}))
        run[node] = None
    return ((path, list(run)) for path, run in runs if len(run) > 1)


def _holds_copies(model: GraphModule, path: str) -> bool:
    holder = model.get_submodule(path)
    is_dict = type(holder) in (torch.nn.ModuleDict, Copies)
    return is_dict and any(isinstance(layer, Conv | Attention) for layer in holder.children())


def _sums_of(run: list[Node]) -> dict[Node, list[Node]]:
    """The largest trees of `torch.add` over the calls, by their root. No other op reads a part."""
    sums = {node: [node] for node in run}
    waiting = list(run)
    for node in waiting:
        user = next(iter(node.users), None)
        if (
            user is None
            or user.target is not torch.add
            or user.kwargs
            or len(user.all_input_nodes) != 2
        ):
            continue
        if all(term in sums and len(term.users) == 1 for term in user.all_input_nodes):
            sums[user] = [leaf for term in user.all_input_nodes for leaf in sums.pop(term)]
            waiting.append(user)
    return sums


def _erase(root: Node, leaves: list[Node]) -> None:
    terms = [] if root in leaves else root.all_input_nodes
    root.graph.erase_node(root)
    for term in terms:
        _erase(term, leaves)
