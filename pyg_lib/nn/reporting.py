"""Tells which graph layers of a model are fused."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch_geometric.nn

from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn.convert import FUSED
from pyg_lib.nn.grouped_dict import GroupedModuleDict

_GRAPH_LAYERS = (
    torch_geometric.nn.MessagePassing,
    torch_geometric.nn.HeteroLinear,
    torch_geometric.nn.HeteroDictLinear,
    GroupedModuleDict,
)


class Row(NamedTuple):
    layer: str
    """Its name in the model. Siblings that fare alike share a row, as ``convs.*``."""
    kind: str
    count: int  # type: ignore[assignment]
    fused: bool | None
    """In its last call. None if it has had none outside `torch.compile` and TorchScript."""
    why: str
    cure: str


class Report(list[Row]):
    """Prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "The model has no graph layers."
        words = {True: "yes", False: "no", None: "?"}
        lines = [("layer", "kind", "fused", "why", "what to do")] + [
            (name, kind if count == 1 else f"{count} x {kind}", words[fused], why, cure)
            for name, kind, count, fused, why, cure in self
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def report(model: torch.nn.Module) -> Report:
    """A row for each graph layer: whether it was fused in its last call, why not, and what helps.

    Returns:
        A list that prints as a table. A row has `layer`, `kind`, `count`, `fused`, `why` and
        `cure`. Siblings that fare alike share one. `fused` is None for a fused kind of layer that
        has had no call outside `torch.compile` and TorchScript.

    Raises:
        TypeError: If `model` is no module.

    Examples:
        >>> conv = SAGEConv(4, 4)
        >>> report(conv)
        layer    kind      fused  why                 what to do
        (model)  SAGEConv  ?      it has not run yet  Call the model
        >>> out = conv(torch.randn(3, 4), torch.tensor([[1, 2], [0, 0]]))
        >>> report(conv)[0].fused
        True
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"report: 'model' must be a torch.nn.Module, but it is {model!r}")
    rows = list(_rows(model))
    alike = Counter((holder, row[1:]) for holder, row in rows if holder is not None)
    table = Report()
    for holder, row in rows:
        if holder is None or alike[holder, row[1:]] == 1:
            table.append(row)
        elif count := alike[holder, row[1:]]:
            table.append(row._replace(layer=f"{holder}.*".lstrip("."), count=count))
            alike[holder, row[1:]] = 0
    return table


def _rows(model: torch.nn.Module) -> Iterator[tuple[str | None, Row]]:
    """Each with the name of the dictionary that holds its layer, if one does."""
    modules = dict(model.named_modules())
    for name, module in modules.items():
        if isinstance(module, _GRAPH_LAYERS):
            holder = name.rpartition(".")[0]
            in_dict = bool(name) and isinstance(modules.get(holder), torch.nn.ModuleDict)
            row = Row(name or "(model)", type(module).__name__, 1, *_state_of(module, in_dict))
            yield holder if in_dict else None, row


def _state_of(layer: torch.nn.Module, has_siblings: bool) -> tuple[bool | None, str, str]:
    if type(layer) in FUSED:
        return False, "it is not accelerated", "Call accelerate, without excluding it"
    if not isinstance(layer, (*FUSED.values(), GroupedModuleDict)):
        if base := next((kind for kind in type(layer).__mro__ if kind in FUSED), None):
            return (
                False,
                f"it is a subclass of {base.__name__}",
                f"Derive it from pyg_lib.nn.{base.__name__}",
            )
        return False, "there is no kernel for it", ""
    if layer not in obstacles.last_calls:
        return None, "it has not run yet", "Call the model"
    obstacle = obstacles.last_calls[layer]
    if obstacle is obstacles.TOGETHER:
        return True, "as one with its siblings", ""
    if obstacle is obstacles.UNRELATED_LOOPS:
        return True, *obstacle
    if obstacle is None:
        return True, "on its own" if has_siblings else "", ""
    return False, *obstacle
