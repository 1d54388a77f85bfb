"""Runs the convolutions of many edge types as one."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_lib._runtime.autocast import without_autocast
from pyg_lib._runtime.modes import are_plain, is_intercepted, without_default_device
from pyg_lib.nn import _obstacles as obstacles
from pyg_lib.nn._attention_siblings import FORWARDS as ATTENTIONS
from pyg_lib.nn._attention_siblings import AttentionSiblings
from pyg_lib.nn._conv import Affine
from pyg_lib.nn._dense import LINEARS
from pyg_lib.nn._memo import Places, recall
from pyg_lib.nn._messages import Messages, check_edge_index
from pyg_lib.nn._observers import HOOKS, has_global_hooks, has_gradient_hooks, own_hooks
from pyg_lib.nn._passing import REDUCTIONS, STEP_HOOKS, STEPS, Passing
from pyg_lib.nn.gcn_conv import GCNConv, LGConv
from pyg_lib.nn.gin_conv import GINConv
from pyg_lib.nn.sage_conv import GraphConv, SAGEConv
from pyg_lib.ops._aggregate.flat_sums import FlatSums, Sums
from pyg_lib.ops._aggregate.parts import Parts
from pyg_lib.ops._attention.flat_attention import FlatAttention
from pyg_lib.ops._graph.record import BadGraph

_FORWARDS = {kind: kind.forward for kind in (SAGEConv, GraphConv, GCNConv, GINConv, LGConv)}
_KINDS = {*_FORWARDS, *ATTENTIONS, *REDUCTIONS, *LINEARS}
_METHODS = frozenset((*STEPS, "propagate"))
_hooks_and_explain = operator.itemgetter(*HOOKS, *STEP_HOOKS, "_explain")


class Call(NamedTuple):
    """Of one edge type's layer. The results of the calls with one `total` are added up."""

    name: object
    layer: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    total: Hashable


def can_run_together() -> bool:
    """A tracer or a transform gets a call for each edge type."""
    with without_default_device():
        return not is_intercepted()


def run_together(
    op: str,
    owner: torch.nn.Module,
    layers: Iterable[Any],
    key: Hashable,
    arguments: list[Any],
    make_calls: Callable[[], Sequence[Call]],
) -> tuple[dict[Any, Any], dict[Any, int]]:
    """Each total, in the order of the first calls, and the number of its calls.

    A layer that cannot join runs as before. `key` tells how the calls are made of the `layers` and
    the `arguments`, so that `owner` need not make and read them again.
    """
    pairs, flat = _unpair(arguments)
    schedule, values = recall(
        owner, _KINDS, layers, (key, pairs), flat, lambda places: _read(op, make_calls(), places)
    )
    schedule.note()
    with without_default_device():
        outputs = schedule.sums.run(values)
        for attention in schedule.attentions:
            for output, out in zip(attention.keys, attention.run(values), strict=True):
                outputs.setdefault(output, []).append(out)
        if schedule.to_normalize:
            outputs |= _normalized({k: _add_up(op, k, outputs[k]) for k in schedule.to_normalize})
    parts = {total: outputs.get(("total", total), []) for total in schedule.counts}
    calls = make_calls() if schedule.later else ()
    # In their own order, since they may draw random numbers.
    for number, root in schedule.later:
        call = calls[number]
        if (joined := outputs.get(("call", number))) is None:
            result = _run_alone(op, call)
        elif isinstance(call.layer, GINConv):
            result = call.layer._update(joined[0], None if root is None else values[root])
        else:
            (result,) = joined
        parts[call.total].append(result)
    return {total: _add_up(op, total, each) for total, each in parts.items()}, schedule.counts


def _unpair(values: list[Any]) -> tuple[tuple[bool, ...], list[Any]]:
    """Which of some arguments are pairs, and all in a row with each pair as two."""
    if tuple not in map(type, values):
        return (), values
    are_pairs = tuple(type(value) is tuple and len(value) == 2 for value in values)
    parts = (
        value if is_pair else (value,) for value, is_pair in zip(values, are_pairs, strict=True)
    )
    return are_pairs, list(chain.from_iterable(parts))


class _Schedule(NamedTuple):
    sums: Sums
    attentions: list[FlatAttention]
    counts: dict[Hashable, int]
    later: list[tuple[int, int | None]]
    """The calls that run alone or need a last step of their own, with the place of their root."""
    to_normalize: list[Hashable]
    note: Callable[[], None]


def _read(op: str, calls: Sequence[Call], places: Places) -> _Schedule:
    sums, siblings = FlatSums(op, places.of), AttentionSiblings(op, places.of)
    reader = _Reader(places)
    later: list[tuple[int, int | None]] = []
    to_normalize: list[Hashable] = []
    joined = []
    for number, (name, layer, args, kwargs, total) in enumerate(calls):
        messages, affine = reader.read(layer, args, kwargs)
        if messages is None or affine is None:
            if type(layer) in ATTENTIONS:
                siblings.offer(number, name, layer, args, kwargs, ("total", total))
            later.append((number, None))
            continue
        joined.append(layer)
        output: Hashable = "total", total
        (x, root, edge_index, edge_weight), kind = messages[:4], type(layer)
        if edge_weight is not None:
            places.assume_equally_long(edge_index, edge_weight)
        if kind is SAGEConv and layer.project:
            x = layer._sources(messages)
        if kind is GINConv or (kind is SAGEConv and layer.normalize):  # It needs its own result.
            output = "call", number
            later.append((number, None if root is None else places.of(root)))
            to_normalize += [output] * (kind is SAGEConv)
        sums.add(name, output, x, *messages[1:], *affine)
    attentions, covered = siblings.finish()
    joined += [calls[number].layer for number in covered]
    later = [each for each in later if each[0] not in covered]
    counts = Counter(call.total for call in calls)
    note = obstacles.note_for_all(joined, obstacles.TOGETHER)
    return _Schedule(sums.finish(), attentions, counts, later, to_normalize, note)


class _Reader:
    """Finds the layers that can join."""

    def __init__(self, places: Places) -> None:
        self.places, self.reductions = places, Reductions()
        self.plain: set[int] = set()
        self.kinds = (
            set() if has_global_hooks() else {k for k, f in _FORWARDS.items() if k.forward is f}
        )

    def read(
        self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Messages | None, Affine | None]:
        if type(layer) not in self.kinds or (reduce := self.reductions.of(layer)) is None:
            return None, None
        try:
            messages = layer._read(reduce, *args, **kwargs)
        except (TypeError, BadGraph):  # The layer itself will say what is wrong with its arguments.
            self.places.suits_other_batches = False
            return None, None
        if type(messages) is not Messages:
            self.places.suits_other_batches &= messages is not obstacles.SIZES
            return None, None
        x, root, _, weight = messages[:4]
        if id(x) not in self.plain or id(root) not in self.plain:
            if not are_plain((x, root)) or has_gradient_hooks(x) or has_gradient_hooks(root):
                return None, None
            self.plain |= {id(x), id(root)}
        if weight is not None and (
            weight.dtype != x.dtype or weight.requires_grad or not are_plain((weight,))
        ):
            return None, None
        return messages, layer._affine(messages)


class Reductions:
    """How each of maybe a thousand layers reduces, or None if someone watches or changes it.

    Only the first of a kind is looked into thoroughly. For the others it is enough that their
    instances have no hooks and no methods of their own.
    """

    def __init__(self) -> None:
        self.known: dict[tuple[type, type], str] = {}

    def of(self, layer: Any) -> str | None:
        own = layer.__dict__
        aggregation = own["_modules"].get("aggr_module")
        if aggregation is None or any(_hooks_and_explain(own)) or "forward" in own:
            return None
        kinds, inner = (type(layer), type(aggregation)), aggregation.__dict__
        is_as_its_class = own.keys().isdisjoint(_METHODS) and not (
            "forward" in inner or "reduce" in inner or any(own_hooks(inner))
        )
        if is_as_its_class and kinds in self.known:
            return self.known[kinds]
        reduce = layer._reduction()
        if not isinstance(reduce, str):
            return None
        if is_as_its_class:
            self.known[kinds] = reduce
        return reduce


def _run_alone(op: str, call: Call) -> Any:
    try:
        return call.layer(*call.args, **call.kwargs)
    except BadGraph as error:
        raise BadGraph(f"{op}: in {call.name}: {error}") from None
    except (ValueError, RuntimeError, IndexError):
        ids = call.args[1] if len(call.args) > 1 else call.kwargs.get("edge_index")
        if isinstance(call.layer, Passing) and type(ids) is Tensor and ids.layout is torch.strided:
            check_edge_index(op, call.name, ids)
        raise


def _normalized(outputs: dict[Hashable, Tensor]) -> dict[Hashable, list[Tensor]]:
    alike: dict[Hashable, list[Hashable]] = {}
    for key, out in outputs.items():
        alike.setdefault((out.shape[1], out.dtype, out.device), []).append(key)
    results: dict[Hashable, list[Tensor]] = {}
    for keys in alike.values():
        parts = Parts([outputs[key].shape[0] for key in keys])
        rows = torch.nn.functional.normalize(parts.cat([outputs[key] for key in keys]), dim=-1)
        results |= {key: [out] for key, out in zip(keys, parts.split(rows), strict=True)}
    return results


def _add_up(op: str, total: Hashable, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(part.shape != parts[0].shape for part in parts):
        raise RuntimeError(
            f"{op}: the edge types into {total!r} must give results of one shape, but they give "
            f"{sorted({tuple(part.shape) for part in parts})}"
        )
    with without_autocast():
        return parts[0] + parts[1] if len(parts) == 2 else torch.stack(parts).sum(0)
