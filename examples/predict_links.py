"""Predicts missing links with a relational GCN and DistMult (Schlichtkrull et al., 2018)."""

import argparse
import copy
import math
from collections.abc import Iterator

import torch
from command_line import exit_if_diverged, make_parser, positive, read_or_exit
from graph_folder import read_triples
from torch import Tensor, nn
from tqdm import trange

from pyg_lib.nn import RGCNConv
from pyg_lib.ops import RelationPlan, link_ranks, link_scores

BLOCK = 5  # The width of a block on the diagonal of a relation's matrix.
DROPOUT = 0.2


class LinkPredictor(nn.Module):
    """Two layers embed the nodes, and DistMult scores a link with a vector for its relation."""

    def __init__(self, nodes: int, relations: int, hidden: int) -> None:
        super().__init__()
        self.nodes, self.relations = nodes, relations
        self.embedding = nn.Parameter(0.1 * torch.randn(nodes, hidden))
        self.first, self.second = (
            RGCNConv(hidden, hidden, 2 * relations, num_blocks=hidden // BLOCK, aggr="sum")
            for _ in range(2)
        )
        self.decoder = nn.Parameter(torch.randn(2 * relations, hidden) / math.sqrt(hidden))

    def both_ways(self, triples: Tensor) -> tuple[Tensor, Tensor]:
        """Edges and their types. Each relation has a reverse, whose tails are its heads."""
        ends, relation = triples[::2], triples[1]
        return torch.cat([ends, ends.flip(0)], 1), torch.cat([relation, relation + self.relations])

    def forward(self, triples: Tensor) -> Tensor:
        """The embeddings of all nodes, from the graph of `triples`."""
        edges, types = self.both_ways(triples)
        plan = RelationPlan(edges, types, 2 * self.relations, (self.nodes, self.nodes))
        # A mean over all of a node's edges keeps its scale when training leaves some out.
        ones = self.embedding.new_ones(len(types))
        share = 1 / ones.new_zeros(self.nodes).index_add_(0, edges[1], ones)[edges[1]]
        x = self.first(self.embedding, plan, edge_weight=share).relu()
        x = nn.functional.dropout(x, DROPOUT, self.training)
        return self.second(x, plan, edge_weight=share)

    def loss(self, graph: Tensor, triples: Tensor, negatives: int) -> Tensor:
        """The cross-entropy of telling each end of each triple from random nodes."""
        (source, target), types = self.both_ways(triples)
        rivals = torch.randint(self.nodes, (negatives, len(target)), device=target.device)
        choices = torch.cat([target[None], rivals])
        edges = torch.stack([source.expand_as(choices), choices]).flatten(1)
        z = self(graph)
        scores = link_scores(z, z, edges, self.decoder, types.repeat(len(choices)))
        return -scores.view_as(choices).log_softmax(0)[0].mean()


@torch.no_grad()
def filtered_ranks(model: LinkPredictor, graph: Tensor, triples: Tensor, known: Tensor) -> Tensor:
    """Of each triple's tail and head among all nodes, but for the other answers in `known`."""
    z, (edges, types) = model.eval()(graph), model.both_ways(triples)
    return link_ranks(z, z, edges, model.decoder, types, *model.both_ways(known))


def mrr(ranks: Tensor) -> float:
    return float(ranks.reciprocal().mean())


def draw_steps(triples: Tensor, pair: Tensor, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    """An epoch. Each step has a graph of half the triples, and a batch of others to predict.

    The triples of one `pair` of nodes stay together, or a link would give its reverse away.
    """
    order = torch.rand(len(pair), device=pair.device)[pair].argsort(stable=True)
    batches = triples[:, order].tensor_split(steps, dim=1)
    for step, batch in enumerate(batches[: len(pair)]):  # Any later ones are empty.
        others = batches[step + 1 :] + batches[:step]
        yield torch.cat(others[: steps // 2], dim=1), batch


def train(
    model: LinkPredictor, triples: Tensor, valid: Tensor, args: argparse.Namespace
) -> list[float]:
    """Returns the MRR of `valid` after each epoch, and leaves the model as it was at the best."""
    steps = max(2, math.ceil(triples.size(1) / args.batch_size))
    optimizer = torch.optim.Adam(model.parameters(), args.lr, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.epochs * steps)
    _, pair = triples[::2].sort(dim=0).values.unique(dim=1, return_inverse=True)
    known, history = torch.cat([triples, valid], dim=1), []
    with trange(args.epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            model.train()
            for graph, batch in draw_steps(triples, pair, steps):
                optimizer.zero_grad()
                loss = model.loss(graph, batch, args.negatives)
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
            exit_if_diverged(loss.item())
            history.append(mrr(filtered_ranks(model, triples, valid, known)))
            if history[-1] == max(history):
                best = copy.deepcopy(model.state_dict())
            progress.set_postfix(valid_mrr=f"{history[-1]:.3f}", refresh=False)
    model.load_state_dict(best)
    return history


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, epochs=40, hidden=100)
    count = positive(int)
    parser.add_argument("--batch-size", type=count, default=15_000, help="triples in a step")
    parser.add_argument("--negatives", type=count, default=20, help="for each end of a triple")
    args = parser.parse_args(argv)
    if args.hidden % BLOCK:
        parser.error(f"argument --hidden: must be a multiple of {BLOCK}, but it is {args.hidden}")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    data = read_or_exit(read_triples, args.folder)
    graph, valid, test = (split.to(args.device) for split in (data.train, data.valid, data.test))
    unseen = data.num_nodes - len(data.train[::2].unique())
    print(
        f"{data.num_nodes:,} nodes ({unseen:,} not in train), {data.num_relations} relations, "
        f"{graph.size(1):,} triples; training on {args.device}",
        flush=True,
    )

    torch.manual_seed(args.seed)
    model = LinkPredictor(data.num_nodes, data.num_relations, args.hidden).to(args.device)
    history = train(model, graph, valid, args)
    print(f"valid MRR {max(history):.3f}")
    ranks = filtered_ranks(model, graph, test, torch.cat([graph, valid, test], dim=1))
    for k in 1, 3, 10:
        print(f"test hits@{k} {(ranks <= k).double().mean():.3f}")
    print(f"test MRR {mrr(ranks):.3f}")


if __name__ == "__main__":
    main()
