"""Classifies the nodes of a graph with a relational GCN (Schlichtkrull et al., 2018)."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch_geometric
from graph_folder import FolderError, Graph, Split, read_graph
from torch import Tensor, nn
from torch_geometric.nn import HeteroLinear
from tqdm import trange


class RelationalGCN(nn.Module):
    """Two layers. Each averages a node's messages within a relation and adds up the relations."""

    def __init__(self, graph: Graph, hidden: int) -> None:
        super().__init__()
        # Each relation also sends backwards, and a last one connects every node to itself.
        loops, backwards = torch.arange(graph.num_nodes), graph.relation + graph.num_relations
        num_types = 2 * graph.num_relations + 1
        types = torch.cat([graph.relation, backwards, torch.full_like(loops, num_types - 1)])
        types, order = types.sort(stable=True)
        source = torch.cat([graph.head, graph.tail, loops])[order]
        target = torch.cat([graph.tail, graph.head, loops])[order]
        senders, sender = (source * num_types + types).unique(return_inverse=True)
        _, inbox, size = (target * num_types + types).unique(
            return_inverse=True, return_counts=True
        )

        self.num_nodes = graph.num_nodes
        self.types = nn.Buffer(types)
        self.source, self.target = nn.Buffer(source), nn.Buffer(target)
        self.sender, self.share = nn.Buffer(sender), nn.Buffer(1 / size[inbox, None])

        # The input is one-hot, so the first layer's product picks one row of a relation's matrix.
        # Only the rows that some edge picks are kept.
        glorot = math.sqrt(6 / (graph.num_nodes + hidden))
        self.first = nn.Parameter(torch.empty(len(senders), hidden).uniform_(-glorot, glorot))
        self.second = HeteroLinear(
            hidden,
            graph.num_classes,
            num_types,
            is_sorted=True,
            bias=False,
            weight_initializer="glorot",
        )

    def forward(self) -> Tensor:
        """The class scores of all nodes."""
        x = self.aggregate(self.first.index_select(0, self.sender)).relu()
        return self.aggregate(self.second(x.index_select(0, self.source), self.types))

    def aggregate(self, messages: Tensor) -> Tensor:
        total = messages.new_zeros(self.num_nodes, messages.size(1))
        return total.index_add_(0, self.target, messages * self.share)


def train(model: RelationalGCN, split: Split, epochs: int, lr: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    node, label = split.node.to(model.first.device), split.label.to(model.first.device)
    with trange(epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model()[node], label)
            loss.backward()
            optimizer.step()
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)


@torch.no_grad()
def accuracy(model: RelationalGCN, split: Split) -> float:
    predicted = model().argmax(dim=1).cpu()[split.node]
    return float((predicted == split.label).float().mean())


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be positive, but it is {text}")
        return kind(text)

    return positive_number


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:  # A torch built without CUDA asserts.
        raise argparse.ArgumentTypeError(f"cannot use {name!r}: {error}") from error


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("folder", type=Path, help="holds the files edges, train and test")
    parser.add_argument("--device", type=usable_device, default=device, help="where to train")
    parser.add_argument("--seed", type=int, default=0, help="seed of the initial weights")
    parser.add_argument("--epochs", type=positive(int), default=50, help="training steps")
    parser.add_argument("--hidden", type=positive(int), default=16, help="hidden units")
    parser.add_argument("--lr", type=positive(float), default=0.01, help="Adam's learning rate")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    if not torch_geometric.typing.WITH_SEGMM:
        sys.exit("error: PyG has not found pyg_lib. Install it with: pip install '.[examples]'")
    # Otherwise PyG chooses between `segment_matmul` and its own loop by timing them.
    torch_geometric.backend.use_segment_matmul = True

    try:
        graph = read_graph(args.folder)
    except FolderError as error:
        sys.exit(f"error: {error}")
    print(
        f"{graph.num_nodes:,} nodes, {len(graph.head):,} edges, {graph.num_relations} relations, "
        f"{graph.num_classes} classes; training on {args.device}",
        flush=True,
    )

    # The weights are drawn on the CPU, so a seed gives the same start on every device.
    torch.manual_seed(args.seed)
    model = RelationalGCN(graph, args.hidden).to(args.device)
    train(model, graph.train, args.epochs, args.lr)
    print(f"train accuracy {accuracy(model, graph.train):.3f}")
    print(f"test accuracy {accuracy(model, graph.test):.3f}")


if __name__ == "__main__":
    main()
