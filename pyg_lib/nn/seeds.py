"""Spares a model's graph layers the rows that cannot reach the seeds of a sampled batch.

It works through hooks on the outermost graph layers, so none of them knows of it. Each call is
counted, and the calls that are left tell how far from the seeds its results will be read.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing

from pyg_lib._runtime.counts import as_count
from pyg_lib._runtime.modes import is_in_backward, is_intercepted, may_be_recomputed
from pyg_lib.nn._cuts import Arguments, Cut, hidden_width, is_too_small
from pyg_lib.nn._hops import Hops, NeedsAllRows, read_hops
from pyg_lib.nn._observers import has_global_hooks
from pyg_lib.nn._row_statistics import find_row_statistics
from pyg_lib.nn._siblings import Reductions
from pyg_lib.nn.convert import FUSED
from pyg_lib.nn.copies import Copies
from pyg_lib.nn.hetero_conv import HeteroConv

_OP = "only_seeds"
_KNOWN = frozenset(FUSED.values())


@contextmanager
def only_seeds(model: Module, batch: Data | HeteroData, depth: int | None = None) -> Iterator[None]:
    """Declares that one call of an accelerated `model` is read only in the rows of the seeds.

    Each graph layer then computes only the destinations that later layers read. All shapes stay,
    as do the seeds' results and all gradients. The other rows hold no meaningful values.

    Where a module takes statistics over rows, as `BatchNorm` does in training, or a graph layer is
    not fused, all rows are computed and a warning names the cause. Functions in the model's own
    `forward` are not seen, and must treat each row on its own.

    Args:
        model: The module that holds all graph layers of the call.
        batch: From a neighbour loader, on the model's device, with its `num_sampled_nodes` and
            `num_sampled_edges`. The layers must get its very `edge_index`.
        depth: The number of calls of graph layers, if the model calls one several times.

    Raises:
        RuntimeError: If a layer turns out to read rows that an earlier one has skipped.
        TypeError: If `model` is no module, or `batch` is no `Data` or `HeteroData`.
        ValueError: If `depth` is below 1.

    Examples:
        >>> from torch_geometric.data import Data
        >>> from torch_geometric.nn import GraphSAGE
        >>> model = accelerate(GraphSAGE(8, 64, num_layers=2))
        >>> data = Data(torch.randn(5000, 8), torch.randint(5000, (2, 50000)))
        >>> batch = next(iter(pyg_lib.loader.NeighborLoader(data, [10, 10], batch_size=32)))
        >>> with only_seeds(model, batch):
        ...     out = model(batch.x, batch.edge_index)[:32]
        >>> torch.allclose(out, model(batch.x, batch.edge_index)[:32], atol=1e-5)
        True
    """
    if not isinstance(model, Module):
        raise TypeError(f"{_OP}: 'model' must be a torch.nn.Module, but it is {model!r:.80}")
    if not isinstance(batch, Data | HeteroData):
        raise TypeError(f"{_OP}: 'batch' must be a Data or a HeteroData, but it is {batch!r:.80}")
    if depth is not None and as_count(_OP, "depth", depth) < 1:
        raise ValueError(f"{_OP}: 'depth' must be at least 1, but it is {depth}")
    with ExitStack() as hooks:
        try:
            if not is_too_small(batch, width := hidden_width(model)):
                _hook_into(model, batch, depth, width, hooks)
        except NeedsAllRows as cause:
            _warn(cause)
        yield


def _hook_into(
    model: Module, batch: Data | HeteroData, depth: int | None, width: int, hooks: ExitStack
) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise NeedsAllRows("a CUDA graph would keep the counts of this batch")
    if is_intercepted() or has_global_hooks():
        raise NeedsAllRows("a compiler, a mode or a hook for all modules watches the model")
    if module := find_row_statistics(model):
        raise NeedsAllRows(f"{module} takes statistics over the rows")
    layers = list(_graph_layers(model, "", Reductions()))
    countdown = _Countdown(read_hops(batch), depth or len(layers), width)
    for layer in set(layers):
        hooks.enter_context(layer.register_forward_pre_hook(countdown.cut, with_kwargs=True))
        hooks.enter_context(layer.register_forward_hook(countdown.pad, prepend=True))


def _graph_layers(module: Module, name: str, reductions: Reductions) -> Iterator[Module]:
    """The outermost ones, as often as they are held. Each reads one hop from its destinations."""
    kind = type(module)
    if kind in (HeteroConv, Copies) or isinstance(module, MessagePassing):
        holder: Any = module.convs if kind is HeteroConv else module
        for layer in holder._modules.values() if kind in (HeteroConv, Copies) else (module,):
            if type(layer) not in _KNOWN or not _reads_one_hop(layer, reductions):
                raise NeedsAllRows(
                    f"the {type(layer).__name__} in {name[1:] or 'the model'} is not fused, or has "
                    "hooks"
                )
        yield module
        return
    for key, child in module._modules.items():
        if child is not None:
            yield from _graph_layers(child, f"{name}.{key}", reductions)


def _reads_one_hop(layer: Any, reductions: Reductions) -> bool:
    return reductions.of(layer) is not None and layer.flow == "source_to_target"


class _Countdown:
    def __init__(self, batch: list[Hops], depth: int, width: int) -> None:
        self.batch = {id(each.edge_index): each for each in batch}
        self.depth, self.width = depth, width
        self.calls, self.has_cut, self.thread = 0, False, threading.get_ident()
        self.running: tuple[Module, Cut | None] | None = None

    def cut(self, module: Module, args: Any, kwargs: Any) -> Arguments | None:
        if not self._is_its_call() or self.running is not None:
            return None
        self.calls += 1
        try:
            if (reach := self.depth - self.calls) < 0:
                raise NeedsAllRows(
                    f"graph layers are called more than {self.depth} times. Open a block for each "
                    "call of the model, and pass 'depth' if it uses a layer again"
                )
            cut = Cut(self.batch, reach, module, (args, kwargs))
        except NeedsAllRows as cause:
            if self.has_cut:
                raise RuntimeError(f"{_OP}: all rows are needed after all, since {cause}") from None
            _warn(cause)
            self.running = module, None
            return None
        is_cut = cut.pays(self.width) and not (is_intercepted() or may_be_recomputed())
        self.has_cut |= is_cut
        self.running = module, cut if is_cut else None
        return cut.arguments() if is_cut else None

    def pad(self, module: Module, _: Any, result: Any) -> Any:
        if not self._is_its_call() or self.running is None or self.running[0] is not module:
            return None
        (_, cut), self.running = self.running, None
        return cut and cut.pad(result)

    def _is_its_call(self) -> bool:
        if torch.compiler.is_compiling():
            return False
        return threading.get_ident() == self.thread and not is_in_backward()


def _warn(cause: NeedsAllRows) -> None:
    warnings.warn(f"{_OP}: all rows are computed, since {cause}", stacklevel=4)
