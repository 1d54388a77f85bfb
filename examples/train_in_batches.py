"""Classifies the nodes of a graph with a relational GCN that trains on sampled neighbourhoods.

Under torchrun, the ranks share out the seeds and average their gradients.
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
from command_line import exit_if_diverged, make_parser, not_negative, positive, read_or_exit
from graph_folder import Graph, Split, read_graph
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv
from tqdm import trange

from pyg_lib.loader import NeighborLoader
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
    graph: Graph, split: Split, args: argparse.Namespace, **options: Any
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
        device=args.device,
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
        **options,
    )


def train(model: nn.Module, graph: Graph, args: argparse.Namespace, rank: int = 0) -> None:
    loader = make_loader(graph, graph.train, args, shuffle=True, distributed=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    with trange(args.epochs, desc="training", unit="epoch", disable=rank > 0) as progress:
        for _ in progress:
            for batch in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(batch), batch.y[: batch.batch_size])
                loss.backward()
                optimizer.step()
            exit_if_diverged(loss.item())
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)


def choose_gpu_and_backend(device: torch.device) -> str:
    """Spreads the ranks over the GPUs, unless `device` names one. NCCL needs a GPU for each."""
    if device != torch.device("cuda"):
        return "gloo"
    gpus = torch.cuda.device_count()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    return "nccl" if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus else "gloo"


def train_as_one_rank(model: RelationalGCN, graph: Graph, args: argparse.Namespace) -> int:
    """Returns the rank."""
    dist.init_process_group(choose_gpu_and_backend(args.device))
    rank = dist.get_rank()
    torch.manual_seed(args.seed + rank)  # Each rank draws its own neighbours.
    train(DistributedDataParallel(model.to(args.device)), graph, args, rank)
    dist.destroy_process_group()
    return rank


@torch.no_grad()
def accuracy(model: RelationalGCN, loader: NeighborLoader) -> float:
    hits = [model(batch).argmax(dim=1) == batch.y[: batch.batch_size] for batch in loader]
    return float(torch.cat(hits).float().mean())


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, epochs=20)
    parser.add_argument("--batch-size", type=positive(int), default=32, help="seeds in a batch")
    parser.add_argument("--fanout", type=positive(int), default=25, help="edges per node and hop")
    parser.add_argument(
        "--workers", type=not_negative(int), default=2, help="processes, if the CPU samples"
    )
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    graph = read_or_exit(read_graph, args.folder)

    torch.manual_seed(args.seed)
    model = accelerate(RelationalGCN(graph, args.hidden))
    if "LOCAL_WORLD_SIZE" not in os.environ:  # torchrun sets it.
        train(model.to(args.device), graph, args)
    elif train_as_one_rank(model, graph, args) > 0:
        return  # All ranks hold the same model, so one scores it.
    print(f"test accuracy {accuracy(model, make_loader(graph, graph.test, args)):.3f}")


if __name__ == "__main__":
    main()
