"""Attention that pools its sources as they are, and projects once for each destination's pair.

A head's sum of ``weight * (W x)`` is W times its sum of ``weight * x``. Its key is never made:
``query · (W x)`` is ``(query W) · x``, and so is GAT's with `att` for the query.
"""

import torch
from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.heads import Mixture
from pyg_lib._runtime.checks import MOST_IDS
from pyg_lib._runtime.modes import is_capturing
from pyg_lib.ops._attention import passes
from pyg_lib.ops._attention.flat_layer import Kept, Layer, Plan
from pyg_lib.ops._attention.flat_weights import Stacks
from pyg_lib.ops._attention.pair_rows import Nodes

_leaky_relu_backward = torch.ops.aten.leaky_relu_backward.default


def can_pool(layer: Layer, like: Tensor) -> bool:
    """A bias of the values needs weights that add up to 1, which neither dropout nor the spare
    pairs of a CUDA graph leave."""
    if "value_bias" in layer.fields and (layer.settings.dropout or is_capturing(like)):
        return False
    return layer.settings.score.kind != "gatv2"


def pooling_pays(layer: Layer, plan: Plan, features: int, sources: int) -> bool:
    """Against projecting as many `sources`, as in a sampled batch. It counts the floats that a step
    moves, and never keeps much more of them."""
    heads, out = layer.settings.heads, layer.settings.heads * layer.settings.width
    edges, pairs = plan.edges.source.shape[0], plan.destinations.node.shape[0]
    product = features * out / 16  # Of a row, with both gradients.
    pooled = 0.6 * edges * features * (4 + heads) + pairs * (6 * heads * features + product)
    projected = 0.6 * edges * out * 3 + sources * (5 * (features + out) + product)
    fits = pairs * heads * features <= 1.5 * sources * out and pairs * heads <= MOST_IDS
    return fits and pooled < projected


class Pooled:
    def __init__(self, layer: Layer, plan: Plan) -> None:
        self.layer, self.plan, self.score = layer, plan, layer.settings.score
        self.products = _HeadProducts(layer, plan)
        # Which probe each edge takes, and the edges of each probe.
        self.probe, self.probe_ptr = plan.edges.group, plan.edges.group_ptr
        if self.score.kind == "additive":
            self.probe_ptr = plan.edge_ptr
            self.probe = plan.destinations.relation.index_select(0, plan.edges.group)

    def forward(self, x: Nodes, query: Tensor, stacks: Stacks, kept: Kept) -> Tensor:
        """The heads of each pair at a destination, side by side."""
        kernels, edges, score = x.kernels.attention, self.plan.edges, self.score
        if score.kind == "dot":
            kept["queries"], kept["probes"] = query, self.products.expand(query, stacks, "key")
        else:
            kept["probes"] = stacks.fold("att", "value")
        scores = kernels.pool_dots(x.parts, edges.source, kept["probes"], self.probe)
        if score.kind == "additive":
            kept["inner"] = scores.add_(kernels.take(query, edges.group))
            scores = torch.nn.functional.leaky_relu(scores, score.slope)
        kept["weights"] = passes.softmax(self.layer.op, scores, score, self.plan.mask, edges)
        used = passes.used_weights(kept["weights"], kept.get("factors"), edges)
        kept["pooled"] = kernels.pool(x.parts, edges.source, edges.group_ptr, used)
        return self.products.project(kept["pooled"], stacks, "value", stacks.bias("value"))

    def backward(self, x: Nodes, grad: Tensor, stacks: Stacks, kept: Kept) -> Tensor:
        """Of the queries. It adds to the gradients of `x` and the `stacks`."""
        kernels, edges, score, products = x.kernels, self.plan.edges, self.score, self.products
        if stacks.needs_grad:
            products.add_grad(stacks, "value", grad, kept["pooled"])
            if "value_bias" in stacks.stacks:
                ptr = self.plan.destinations.relation_ptr
                stacks.add_grad("value_bias", kernels.gather.gather_sum(grad, ptr, None))
        del kept["pooled"]
        of_pooled = products.expand(grad, stacks, "value")
        of_scores = kernels.attention.pool_dots(x.parts, edges.source, of_pooled, edges.group)
        used = passes.used_weights(kept["weights"], kept.get("factors"), edges)
        passes.softmax_backward(of_scores, kept["weights"], used, score, edges)
        if score.kind == "additive":
            of_scores = _leaky_relu_backward(of_scores, kept["inner"], score.slope, False)
        if x.needs_grad:
            of_values = Mixture(used, of_pooled, edges.group)
            of_keys = Mixture(of_scores, kept["probes"], self.probe)
            x.pool_backward(self.plan.destinations, edges, [of_values, of_keys])
            del of_values, of_keys
        del of_pooled, kept["probes"]
        return self._through_probes(x, of_scores, stacks, kept)

    def _through_probes(self, x: Nodes, of_scores: Tensor, stacks: Stacks, kept: Kept) -> Tensor:
        kernels, edges = x.kernels, self.plan.edges
        operands = x.parts, edges.source, self.probe_ptr, of_scores
        if self.score.kind == "additive":
            if stacks.needs_grad:
                stacks.fold_backward("att", "value", kernels.attention.pool(*operands))
            return kernels.gather.gather_sum(of_scores, edges.group_ptr, None)
        of_probes, query = kernels.attention.pool(*operands), kept.pop("queries")
        if stacks.needs_grad:
            self.products.add_grad(stacks, "key", query, of_probes)
            if "key_bias" in stacks.stacks:  # A softmax ignores what all its scores share.
                stacks.add_grad("key_bias", torch.zeros_like(stacks.stacks["key_bias"]))
        return self.products.project(of_probes, stacks, "key", None)


class _HeadProducts:
    """Between wide rows [pairs, heads, in] and narrow ones [pairs, heads * width]. Each head of a
    pair is a row, whose type is that head of its relation."""

    def __init__(self, layer: Layer, plan: Plan) -> None:
        relation, heads = plan.destinations.relation, layer.settings.heads
        self.pairs, self.heads, self.width = relation.shape[0], heads, layer.settings.width
        self.types, kernels = len(plan.lengths) * heads, kernels_for(relation)
        types = plan.heads.add(relation.unsqueeze(1), alpha=heads).view(-1)
        self.matmul, (self.ptr, self.order) = (
            kernels.matmul,
            kernels.sort.counting_sort(types, self.types),
        )

    def project(self, wide: Tensor, stacks: Stacks, field: str, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.view(self.types, self.width)
        rows = self._times(wide.flatten(0, 1), self._weight(stacks, field).mT, bias)
        return rows.view(self.pairs, self.heads * self.width)

    def expand(self, narrow: Tensor, stacks: Stacks, field: str) -> Tensor:
        rows = self._times(self._rows(narrow), self._weight(stacks, field), None)
        return rows.view(self.pairs, self.heads, rows.shape[1])

    def add_grad(self, stacks: Stacks, field: str, narrow: Tensor, wide: Tensor) -> None:
        operands = self._rows(narrow), self.ptr, wide.flatten(0, 1)
        stacks.add_grad(
            field, self.matmul.segment_outer(*operands, False, self.order, self.order)[0]
        )

    def _times(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return self.matmul.segment_matmul(rows, self.ptr, weight, bias, self.order, self.order)

    def _weight(self, stacks: Stacks, field: str) -> Tensor:
        weight = stacks.weight(field)
        return weight.view(self.types, self.width, weight.shape[2])

    def _rows(self, narrow: Tensor) -> Tensor:
        return narrow.view(self.pairs * self.heads, self.width)
