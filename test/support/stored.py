"""What users can store, and the script that stores it with the pyg_lib that it imports.

    python test/support/stored.py test/data/stored_1_1

Each release gets a folder of its own, once. Pickles name the classes of this module, and scripted
programs the paths of their sources, so run it in a clone whose path may be seen.
"""

import copy
import sys
from pathlib import Path

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.utils._pytree import tree_leaves

import pyg_lib
from pyg_lib import ops, sampler

MODULES = pyg_lib, pyg_lib.classes, pyg_lib.loader, pyg_lib.nn, ops, pyg_lib.optim, sampler


def parameter(*shape):
    return torch.nn.Parameter(torch.randn(shape))


class Products(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = parameter(3, 4, 4), parameter(3, 4)

    def forward(self, x: Tensor, ptr: Tensor, types: Tensor, edges: Tensor) -> list[Tensor]:
        plan = ops.RelationPlan(edges, types, 3, (x.size(0), x.size(0)))
        return [
            ops.segment_matmul(x, ptr, self.weight, self.bias),
            ops.segment_outer(x, ptr, x),
            ops.segment_syrk(x, ptr),
            ops.batched_syrk(self.weight),
            ops.typed_matmul(x, types, self.weight, self.bias),
            ops.grouped_matmul([x], [self.weight[0]], [self.bias[0]])[0],
            ops.relational_matmul(x, plan, self.weight, x[:, 0], "mean"),
        ]


class Reductions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = parameter(4)

    def forward(self, x: Tensor, ptr: Tensor, types: Tensor, edges: Tensor) -> list[Tensor]:
        x = x * self.scale
        results = [
            ops.scatter_sum(x, types, 0, None, 3),
            ops.scatter_mul(x, types, 0, None, 3),
            ops.scatter_max(x, types, 0, None, 3)[0],
            ops.segment_mean_coo(x, types.sort()[0], None, 3),
            ops.segment_min_csr(x, ptr)[0],
            ops.gather_coo(x, types),
            ops.softmax_csr(x, ptr),
            ops.sampled_mul(x, x, edges[0], edges[1]),
            ops.index_sort(types)[1],
        ]
        if not torch.jit.is_scripting():
            results += self.statistics(x, types)
        return results

    @torch.jit.unused
    def statistics(self, x: Tensor, types: Tensor) -> list[Tensor]:
        functions = ops.scatter_softmax, ops.scatter_log_softmax, ops.scatter_logsumexp
        values = ops.scatter(x, types, 0, dim_size=3, reduce="max")
        return [values, *(f(x, types, 0, dim_size=3) for f in (*functions, ops.scatter_std))]


class Points(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = parameter(3, 4, 2)
        self.register_buffer("axes", torch.tensor([3]))
        self.register_buffer("is_open", torch.tensor([1], dtype=torch.uint8))

    def forward(self, x: Tensor, ptr: Tensor, types: Tensor, edges: Tensor) -> list[Tensor]:
        basis, index = ops.spline_basis(x[:, :1].sigmoid(), self.axes, self.is_open)
        return [
            ops.spline_weighting(x, self.weight, basis, index),
            ops.nearest(x, x[:3]),
            ops.grid_cluster(x, torch.ones(4, device=x.device)),
            sampler.random_walk(torch.arange(9, device=x.device), edges[0], types, 2),
        ]


class Layers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.typed, self.keyed = gnn.HeteroLinear(4, 4, 3), gnn.HeteroDictLinear({"a": 4}, 4)
        self.conv = gnn.RGCNConv(4, 4, 3, num_bases=2)

    def forward(self, x, ptr, types, edges):
        return self.conv(self.keyed({"a": self.typed(x, types)})["a"], edges, types)


class Transformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gnn.HGTConv(4, 4, (["a"], [("a", "to", "a")]), heads=2)

    def forward(self, x, ptr, types, edges):
        return self.conv({"a": x}, {("a", "to", "a"): edges})


class Convolutions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        attention = gnn.GATConv, gnn.GATv2Conv, gnn.TransformerConv
        self.plain = torch.nn.ModuleList([kind(4, 2, heads=2) for kind in attention])
        self.plain += [gnn.SAGEConv(4, 4), gnn.GraphConv(4, 4, "max"), gnn.GCNConv(4, 4)]
        self.plain += [gnn.GINConv(torch.nn.Linear(4, 4)), gnn.LGConv()]
        self.relational = torch.nn.ModuleList(
            [gnn.FastRGCNConv(4, 4, 3, num_blocks=2), gnn.RGCNConv(4, 4, 3, aggr="max")]
        )
        self.featureless = gnn.RGCNConv(8, 4, 3, num_bases=1)

    def forward(self, x, ptr, types, edges):
        return [
            *(conv(x, edges) for conv in self.plain),
            *(conv(x, edges, types) for conv in self.relational),
            self.featureless(None, edges, types),
        ]


class OneType(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gnn.SAGEConv(4, 4)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class ManyTypes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.edge_types = [("a", "to", "b"), ("b", "to", "a")]
        metadata = ["a", "b"], self.edge_types
        layers = gnn.SAGEConv(4, 4), gnn.TransformerConv(4, 4)
        self.conv = gnn.HeteroConv(dict(zip(self.edge_types, layers, strict=True)))
        self.copies = gnn.to_hetero(OneType(), metadata)
        self.han, self.rgat = gnn.HANConv(4, 4, metadata), gnn.RGATConv(4, 4, 3)
        self.norms = pyg_lib.nn.GroupedModuleDict({key: torch.nn.LayerNorm(4) for key in "ab"})

    def forward(self, x, ptr, types, edges):
        graph = self.norms({"a": x, "b": x.cos()}), dict.fromkeys(self.edge_types, edges)
        typed = [conv(*graph) for conv in (self.conv, self.copies, self.han)]
        return typed, self.rgat(x, edges, types)


class Links(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.relation = parameter(3, 4)

    def forward(self, x: Tensor, ptr: Tensor, types: Tensor, edges: Tensor) -> list[Tensor]:
        return [ops.link_scores(x, x, edges), ops.link_scores(x, x, edges, self.relation, types)]


class Attends(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.att = parameter(2, 2)

    def forward(self, x, graph):
        x = x.view(-1, 2, 2)
        return ops.graph_attention(x, x, x, graph, score="gatv2", att=self.att)


class HoldsFunctions(torch.nn.Module):
    """Its pickle names the module of every public function."""

    def __init__(self):
        super().__init__()
        self.weight, self.product = parameter(3, 4, 4), ops.segment_matmul
        self.functions = {
            (module.__name__, name): getattr(module, name)
            for module in MODULES
            for name in module.__all__
            if callable(getattr(module, name))
        }

    def forward(self, x, ptr, types, edges):
        return self.product(x, ptr, self.weight)


class TakesPlans(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = parameter(3, 4, 4)

    def forward(self, x, types, graph):
        return ops.relational_matmul(ops.typed_matmul(x, types, self.weight), graph, self.weight)


def outcome(model, inputs):
    """The results, and the gradients by name."""
    results = tree_leaves(model(*inputs))
    names, parameters = zip(*model.named_parameters(), strict=True)
    loss = sum(result.sin().sum() for result in results if result.requires_grad)
    grads = torch.autograd.grad(loss, parameters, allow_unused=True)
    return [result.detach() for result in results], dict(zip(names, grads, strict=True))


def muon_after_a_step():
    """With the weight then, its gradient, and the weight after another step."""
    weight = parameter(3, 8, 4)
    weight.grad = torch.randn_like(weight)
    optimizer = pyg_lib.optim.Muon([weight], lr=0.1)
    optimizer.step()
    state = copy.deepcopy((optimizer.state_dict(), weight.detach(), weight.grad))
    optimizer.step()
    return *state, weight.detach()


def main(folder):
    torch.manual_seed(0)
    x, types, edges = torch.randn(8, 4), torch.arange(8) % 3, torch.randint(8, (2, 8))
    tensors = x, torch.tensor([0, 2, 2, 8]), types, edges
    plans = x, ops.TypePlan(types, 3), ops.RelationPlan(edges, types, 3, (8, 8))
    cases = {}

    def store(name, model, inputs=tensors):
        kind, path = name.partition("_")[0], folder / name
        model = torch.jit.script(model) if kind == "scripted" else model
        cases[name] = inputs, outcome(model, inputs)
        if kind == "pickled":
            torch.save(model, path)
        elif kind == "scripted":
            torch.jit.save(model, path)
        else:
            program = torch.export.export(model, inputs)
            program = program.run_decompositions() if kind == "decomposed" else program
            for node in program.graph.nodes:  # These hold the paths of the machine.
                node.meta.pop("stack_trace", None)
            torch.export.save(program, path)

    folder.mkdir()
    layers = pyg_lib.nn.accelerate(Layers())
    store("pickled_layers.pt", layers)
    store("pickled_transformer.pt", pyg_lib.nn.accelerate(Transformer()))
    store("pickled_functions.pt", HoldsFunctions())
    store("exported_layers.pt2", layers)
    store("exported_plans.pt2", TakesPlans(), plans)
    store("exported_attention.pt2", Attends(), (x, ops.EdgePlan(edges, (8, 8))))
    for name, kind in ("convolutions", Convolutions), ("many_types", ManyTypes):
        model = pyg_lib.nn.accelerate(kind())
        store(f"pickled_{name}.pt", model)
        store(f"exported_{name}.pt2", model)
    for kind in Products, Reductions, Points, Links:
        store(f"scripted_{kind.__name__.lower()}.pt", kind())
        store(f"exported_{kind.__name__.lower()}.pt2", kind())
        store(f"decomposed_{kind.__name__.lower()}.pt2", kind())
    torch.save(muon_after_a_step(), folder / "muon.pt")
    torch.save({"torch": str(torch.__version__), "cases": cases}, folder / "expected.pt")


if __name__ == "__main__":
    import stored  # Under the name by which the tests know it.

    stored.main(Path(sys.argv[1]))
