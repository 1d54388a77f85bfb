"""The networks and graphs of the models whose attention knows the types of the edges."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from cases import batches

WORDNET_NODES = 40_943
WORDNET_EDGES = 37_221, 31_867, 7_928, 5_142, 3_335, 3_150, 1_396, 1_220, 983, 675, 86


class TwoLayers(Module):
    """On tensors, or on dictionaries of them."""

    def __init__(self, lower: Module, upper: Module) -> None:
        super().__init__()
        self.lower, self.upper = lower, upper

    def forward(self, x: Any, *graph: Any) -> Any:
        x = self.lower(x, *graph)
        x = x.relu() if isinstance(x, Tensor) else {key: rows.relu() for key, rows in x.items()}
        return self.upper(x, *graph)


def wordnet(share: float) -> tuple[int, Tensor, Tensor]:
    """The sizes of WN18RR with its inverse relations, and random ends."""
    nodes, counts = max(int(WORDNET_NODES * share), 8), torch.tensor(WORDNET_EDGES) * share
    relation = torch.repeat_interleave(counts.long())
    forth = torch.randint(nodes, (2, len(relation)))
    edge_type = torch.cat([relation, relation + len(counts)])
    return nodes, torch.cat([forth, forth.flip(0)], 1), edge_type


def imdb(share: float) -> tuple[int, dict[batches.EdgeType, Tensor]]:
    """Movies that have an actor or a director in common."""
    counts = {("movie", "actor", "movie"): 42_679, ("movie", "director", "movie"): 8_723}
    graph = batches.with_reverses({"movie": 4_278}, counts, share)
    return graph.num_nodes, graph.edge_index_dict
