"""Classifies the nodes of a graph with a relational GCN that trains on sampled neighbourhoods."""

import argparse
import sys
from pathlib import Path

import torch
from classify_nodes import positive, usable_device
from graph_folder import FolderError, Graph, Split, read_graph
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import RGCNConv
from tqdm import trange

from pyg_lib.nn import accelerate


class RelationalGCN(nn.Module):
    """A plain PyG model. Nodes have no features, so each learns its own."""

    def __init__(self, graph: Graph, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(graph.num_nodes, hidden)
        # Most nodes are seldom sampled. Starting alike, they add no noise until they have learnt.
        nn.init.ones_(self.embedding.weight)
        self.first = RGCNConv(hidden, hidden, 2 * graph.num_relations)
        self.second = RGCNConv(hidden, graph.num_classes, 2 * graph.num_relations)

    def forward(self, batch: Data) -> Tensor:
        """The class scores of the batch's seeds, which come first among its nodes."""
        x = self.first(self.embedding(batch.n_id), batch.edge_index, batch.edge_type).relu()
        return self.second(x, batch.edge_index, batch.edge_type)[: batch.batch_size]


def make_loader(
    graph: Graph, split: Split, args: argparse.Namespace, **options: bool
) -> NeighborLoader:
    # Each relation also sends backwards.
    edges = torch.stack([graph.head, graph.tail])
    data = Data(
        edge_index=torch.cat([edges, edges.flip(0)], dim=1),
        edge_type=torch.cat([graph.relation, graph.relation + graph.num_relations]),
        y=torch.full((graph.num_nodes,), -1).index_put_((split.node,), split.label),
        num_nodes=graph.num_nodes,
    )
    return NeighborLoader(
        data,
        num_neighbors=[args.fanout] * 2,
        input_nodes=split.node,
        batch_size=args.batch_size,
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
        **options,
    )


def train(model: RelationalGCN, loader: NeighborLoader, args: argparse.Namespace) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    with trange(args.epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            for batch in loader:
                batch = batch.to(args.device)
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(batch), batch.y[: batch.batch_size])
                loss.backward()
                optimizer.step()
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)


@torch.no_grad()
def accuracy(model: RelationalGCN, loader: NeighborLoader, device: torch.device) -> float:
    hits = [
        model(batch.to(device)).argmax(dim=1) == batch.y[: batch.batch_size] for batch in loader
    ]
    return float(torch.cat(hits).float().mean())


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("folder", type=Path, help="holds the files edges, train and test")
    parser.add_argument("--device", type=usable_device, default=device, help="where to train")
    parser.add_argument("--seed", type=int, default=0, help="seed of the weights and the samples")
    parser.add_argument("--epochs", type=positive(int), default=20, help="passes over the seeds")
    parser.add_argument("--batch-size", type=positive(int), default=32, help="seeds in a batch")
    parser.add_argument("--fanout", type=positive(int), default=25, help="edges per node and hop")
    parser.add_argument("--workers", type=int, default=2, help="processes that sample")
    parser.add_argument("--hidden", type=positive(int), default=16, help="hidden units")
    parser.add_argument("--lr", type=positive(float), default=0.01, help="Adam's learning rate")
    args = parser.parse_args(argv)
    if args.workers < 0:
        parser.error(f"argument --workers: must not be negative, but it is {args.workers}")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    try:
        graph = read_graph(args.folder)
    except FolderError as error:
        sys.exit(f"error: {error}")

    torch.manual_seed(args.seed)
    model = accelerate(RelationalGCN(graph, args.hidden)).to(args.device)
    train(model, make_loader(graph, graph.train, args, shuffle=True), args)
    print(f"test accuracy {accuracy(model, make_loader(graph, graph.test, args), args.device):.3f}")


if __name__ == "__main__":
    main()
