"""Classifies the nodes of a graph with a relational GCN (Schlichtkrull et al., 2018)."""

import argparse
import math

import torch
from command_line import exit_if_diverged, make_parser, not_negative, read_or_exit
from graph_folder import Graph, Split, read_graph
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import trange

from pyg_lib.nn import RGCNConv
from pyg_lib.optim import Muon


class OneHotRGCNConv(nn.Module):
    """`RGCNConv` on one-hot nodes, where each edge picks one row of its relation's matrix.

    It keeps only the rows that some edge picks, so its size follows the edges and not the nodes
    times the relations.
    """

    def __init__(
        self, edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int, width: int
    ) -> None:
        super().__init__()
        # A last relation connects every node to itself.
        loops = torch.arange(nodes)
        source, target = torch.cat([edge_index, loops.expand(2, -1)], dim=1)
        types = torch.cat([edge_type, torch.full_like(loops, relations)])
        senders, sender = (source * (relations + 1) + types).unique(return_inverse=True)
        _, inbox, size = (target * (relations + 1) + types).unique(
            return_inverse=True, return_counts=True
        )
        self.nodes, self.target = nodes, nn.Buffer(target)
        self.sender, self.share = nn.Buffer(sender), nn.Buffer(1 / size[inbox, None])
        glorot = math.sqrt(6 / (nodes + width))
        self.rows = nn.Parameter(torch.empty(len(senders), width).uniform_(-glorot, glorot))

    def forward(self) -> Tensor:
        messages = self.rows.index_select(0, self.sender) * self.share
        return messages.new_zeros(self.nodes, messages.size(1)).index_add_(0, self.target, messages)


class RelationalGCN(nn.Module):
    """Two layers. Each averages a node's messages within a relation and adds up the relations."""

    def __init__(self, graph: Graph, hidden: int) -> None:
        super().__init__()
        # Each relation also sends backwards.
        edges, relations = torch.stack([graph.head, graph.tail]), 2 * graph.num_relations
        self.edge_index = nn.Buffer(torch.cat([edges, edges.flip(0)], dim=1))
        self.edge_type = nn.Buffer(
            torch.cat([graph.relation, graph.relation + graph.num_relations])
        )
        self.first = OneHotRGCNConv(
            self.edge_index, self.edge_type, graph.num_nodes, relations, hidden
        )
        self.second = RGCNConv(hidden, graph.num_classes, relations, bias=False, cached=True)

    def forward(self) -> Tensor:
        """The class scores of all nodes."""
        return self.second(self.first().relu(), self.edge_index, self.edge_type)


def make_optimizers(model: RelationalGCN, args: argparse.Namespace) -> list[Optimizer]:
    """One for each layer. Muon is for linear maps, so the table of vectors always has Adam."""
    first = torch.optim.Adam(model.first.parameters(), args.lr, weight_decay=args.weight_decay)
    if args.optimizer == "adam":
        return [first, torch.optim.Adam(model.second.parameters(), args.lr)]
    # This scaling lets the two share a learning rate.
    muon = Muon(model.second.parameters(), args.lr, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    return [first, muon]


def train(model: RelationalGCN, split: Split, args: argparse.Namespace) -> list[float]:
    """Returns the loss before each step."""
    optimizers, losses = make_optimizers(model, args), []
    node, label = split.node.to(model.edge_type.device), split.label.to(model.edge_type.device)
    with trange(args.epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            model.zero_grad()
            loss = nn.functional.cross_entropy(model()[node], label)
            loss.backward()
            for each in optimizers:
                each.step()
            losses.append(loss.item())
            exit_if_diverged(losses[-1])
            progress.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
    return losses


@torch.no_grad()
def accuracy(model: RelationalGCN, split: Split) -> float:
    predicted = model().argmax(dim=1).cpu()[split.node]
    return float((predicted == split.label).float().mean())


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, epochs=50)
    parser.add_argument(
        "--optimizer", choices=["adam", "muon"], default="adam", help="for the second layer"
    )
    parser.add_argument(
        "--weight-decay",
        type=not_negative(float),
        default=0.0,
        help="L2 penalty on the first layer",
    )
    parser.add_argument("--losses", action="store_true", help="print the loss of each epoch")
    args = parser.parse_args(argv)
    graph = read_or_exit(read_graph, args.folder)
    print(
        f"{graph.num_nodes:,} nodes, {len(graph.head):,} edges, {graph.num_relations} relations, "
        f"{graph.num_classes} classes; training on {args.device}",
        flush=True,
    )

    # The weights are drawn on the CPU, so a seed gives the same start on every device.
    torch.manual_seed(args.seed)
    model = RelationalGCN(graph, args.hidden).to(args.device)
    losses = train(model, graph.train, args)
    if args.losses:
        print("losses", *(f"{loss:.3g}" for loss in losses))
    print(f"train accuracy {accuracy(model, graph.train):.3f}")
    print(f"test accuracy {accuracy(model, graph.test):.3f}")


if __name__ == "__main__":
    main()
