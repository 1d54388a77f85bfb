"""What a new process needs to run a stored model. `test_matrix.py` has each layer in this one."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.export import Dim
from torch_geometric import nn

from pyg_lib.nn import accelerate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"),
]
NODE_TYPES = ["user", "item"]
EDGE_TYPES = [("user", "knows", "user"), ("user", "buys", "item")]
READER = """
import sys, torch

if sys.argv[1] == "True":
    import pyg_lib
else:
    sys.modules["pyg_lib"] = None
sys.modules["torch_geometric"] = None

load = {
    "exported": lambda file: torch.export.load(file).module(),
    "compiled": torch._inductor.aoti_load_package,
    "traced": torch.jit.load,
    "scripted": torch.jit.load,
}
results = {}
for file in sys.argv[2:]:
    try:
        model = load[file.partition("_")[0]](file)
    except RuntimeError:
        results[file] = None
    else:
        results[file] = [model(*graph) for graph in torch.load("graphs.pt")]
torch.save(results, "results.pt")
"""


class Convolutions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hetero = nn.HeteroConv({key: nn.SAGEConv(4, 4) for key in EDGE_TYPES})
        self.copies = nn.to_hetero(nn.GraphSAGE(4, 4, 1), (NODE_TYPES, EDGE_TYPES))
        self.gat = nn.GAT(4, 4, 1, heads=2)

    def forward(self, users, items, knows, buys, kinds):
        typed = by_type(users, items, knows, buys)
        return self.hetero(*typed)["item"], self.copies(*typed)["item"], self.gat(users, knows)


class Relational(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.RGCNConv(4, 4, 3)

    def forward(self, users, items, knows, buys, kinds):
        return self.conv(users, knows, kinds)


class Everything(torch.nn.Module):
    """One program, since compiling has a high fixed cost."""

    def __init__(self):
        super().__init__()
        self.convolutions, self.relational = Convolutions(), Relational()
        self.hgt = nn.HGTConv(4, 4, (NODE_TYPES, EDGE_TYPES), heads=2)

    def forward(self, *graph):
        return self.convolutions(*graph), self.relational(*graph), self.hgt(*by_type(*graph[:4]))


def by_type(users, items, knows, buys):
    return {"user": users, "item": items}, dict(zip(EDGE_TYPES, (knows, buys), strict=True))


def draw(users, items, friendships, purchases):
    knows, kinds = torch.randint(users, (2, friendships)), torch.randint(3, (friendships,))
    buys = torch.stack([torch.randint(count, (purchases,)) for count in (users, items)])
    return torch.randn(users, 4), torch.randn(items, 4), knows, buys, kinds


def export(model, graph):
    sizes = torch.export.ShapesCollection()
    for tensor in graph:
        sizes[tensor] = {0 if tensor.is_floating_point() else tensor.dim() - 1: Dim.DYNAMIC}
    return torch.export.export(model, graph, dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder of programs, and what the stock model of each gives on the graphs there."""
    torch.manual_seed(0)
    folder, stock = tmp_path_factory.mktemp("served"), Everything().eval()
    model, example = accelerate(copy.deepcopy(stock)), draw(10, 10, 30, 30)
    program = export(model, example)
    torch.export.save(program, folder / "exported_all.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/compiled_all.pt2")
    torch.export.save(export(stock.convolutions, example), folder / "exported_stock.pt2")
    torch.jit.trace(model.convolutions, example).save(folder / "traced_convolutions.pt")
    torch.jit.trace(model.relational, example).save(folder / "traced_relational.pt")
    torch.jit.script(model.relational).save(folder / "scripted_relational.pt")

    graphs = [draw(*sizes) for sizes in [(200, 7, 900, 50), (1, 1, 1, 1), (4, 3, 0, 0)]]
    torch.save(graphs, folder / "graphs.pt")
    references = {
        stock: ["exported_all.pt2", "compiled_all.pt2"],
        stock.convolutions: ["exported_stock.pt2", "traced_convolutions.pt"],
        stock.relational: ["traced_relational.pt", "scripted_relational.pt"],
    }
    return folder, {
        file: [reference(*graph) for graph in graphs]
        for reference, files in references.items()
        for file in files
    }


def read(folder, files, imports_pyg_lib):
    """None for a program that does not load."""
    command = [sys.executable, "-c", READER, str(imports_pyg_lib), *files]
    subprocess.run(command, cwd=folder, check=True)
    return torch.load(folder / "results.pt")


def test_importing_pyg_lib_is_enough(stored):
    folder, expected = stored
    torch.testing.assert_close(read(folder, expected, imports_pyg_lib=True), expected)


def test_without_it_only_programs_on_pygs_steps_load(stored):
    folder, expected = stored
    found = read(folder, expected, imports_pyg_lib=False)
    torch.testing.assert_close(
        {file: results for file, results in found.items() if results is not None},
        {file: expected[file] for file in ("exported_stock.pt2", "traced_convolutions.pt")},
    )


def test_the_layers_register_no_op():
    ops = "torch._C._dispatch_get_all_op_names()"
    code = f"""import torch, pyg_lib, torch_geometric; before = set({ops})
import pyg_lib.loader, pyg_lib.nn; print([op for op in set({ops}) - before if "pyg::" in op])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
