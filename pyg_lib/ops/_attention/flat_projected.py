"""Attention that projects its sources first: once for each relation in which they have an edge."""

from torch import Tensor

from pyg_lib._kernels.backend import kernels_for
from pyg_lib._kernels.types.heads import Relations
from pyg_lib._runtime.dtypes import widened
from pyg_lib.ops._attention import passes
from pyg_lib.ops._attention.ends import Ends
from pyg_lib.ops._attention.flat_layer import Kept, Layer, Plan
from pyg_lib.ops._attention.flat_weights import Stacks
from pyg_lib.ops._attention.operands import Operands
from pyg_lib.ops._attention.pair_rows import Nodes


class Projected:
    """It then runs between pairs, as on one graph."""

    def __init__(self, layer: Layer, plan: Plan, ends: Ends) -> None:
        self.layer, self.plan, self.score = layer, plan, layer.settings.score
        self.sources, self.edges = ends.from_sources(plan.edges)
        self.relations = None
        if self.score.kind == "gatv2":
            self.relations = Relations(self.sources.relation, plan.destinations.relation)

    def forward(self, x: Nodes, query: Tensor, stacks: Stacks, kept: Kept) -> Tensor:
        """The heads of each pair at a destination, side by side."""
        kept["queries"], kept["values"] = query, x.project(self.sources, stacks, "value")
        if self.score.kind == "dot":
            kept["keys"] = x.project(self.sources, stacks, "key")
        elif self.score.kind == "additive":
            kept["probes"] = stacks.fold("att", "value")
            kept["keys"] = x.score(self.sources, kept["probes"])
        sums, kept["weights"] = passes.forward(
            self.layer.op, self._operands(stacks, kept), self.edges, self.score, self.relations
        )
        return sums.flatten(1)

    def backward(self, x: Nodes, grad: Tensor, stacks: Stacks, kept: Kept) -> Tensor:
        """Of the queries. It adds to the gradients of `x` and the `stacks`."""
        kind, sources = self.score.kind, self.sources
        of_query, of_key, of_value, of_att = passes.backward(
            self._heads(grad), self._operands(stacks, kept), kept.pop("weights"), self.edges,
            self.score, kind == "gatv2", self.relations,
        )  # fmt: skip
        for name in "queries", "keys", "values":
            kept.pop(name, None)
        if kind == "gatv2" and of_att is not None and stacks.needs_grad:
            ptr = self.plan.destinations.relation_ptr
            of_att = kernels_for(grad).gather.gather_sum(of_att.flatten(1), ptr, None)
            stacks.add_grad("att", of_att)
        del of_att
        x.project_backward(sources, stacks, "value", of_value.flatten(1))
        del of_value
        if kind == "dot":
            x.project_backward(sources, stacks, "key", of_key.flatten(1))
        elif kind == "additive":
            x.score_backward(sources, kept["probes"], stacks, ("att", "value"), of_key.flatten(1))
        return of_query.flatten(1)

    def _operands(self, stacks: Stacks, kept: Kept) -> Operands:
        query, value, att = kept["queries"], self._heads(kept["values"]), None
        if self.score.kind == "additive":
            key = kept["keys"]
        elif self.score.kind == "dot":
            query, key = self._heads(query), self._heads(kept["keys"])
        else:
            query, key, att = self._heads(query), value, widened(stacks.stacks["att"].squeeze(1))
        return Operands(
            query, key, value, att, edge_score=self.plan.mask, edge_weight=kept.get("factors")
        )

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.view(rows.shape[0], self.layer.settings.heads, self.layer.settings.width)
