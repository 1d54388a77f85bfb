"""Trains a typed model on a random graph, with each whole step replayed from a CUDA graph.

A user's label tells whether the items that they rated are, on average, above zero.
"""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected

from pyg_lib.loader import NeighborLoader, ReplayedStep
from pyg_lib.nn import accelerate


def random_graph(users: int = 4000, items: int = 1000, ratings: int = 40_000) -> HeteroData:
    user, item = torch.randint(users, (ratings,)), torch.randint(items, (ratings,))
    data = HeteroData()
    data["user"].x, data["item"].x = torch.randn(users, 8), torch.randn(items, 8)
    data["user"].y = (torch.zeros(users).index_add_(0, user, data["item"].x[item, 0]) > 0).long()
    data["user", "rates", "item"].edge_index = torch.stack([user, item])
    return ToUndirected()(data)


def main(device: str = "cuda" if torch.cuda.is_available() else "cpu") -> None:
    torch.manual_seed(0)
    data = random_graph()
    loader = NeighborLoader(
        data, [20, 5], "user", batch_size=128, shuffle=True, device=device, pad=True
    )
    model = accelerate(to_hetero(GraphSAGE(8, 32, 2, out_channels=2), data.metadata())).to(device)

    def loss_and_hits(batch: HeteroData) -> tuple[Tensor, Tensor]:
        seeds = batch["user"].batch_size  # They come first, so these rows hold no padding.
        scores = model(batch.x_dict, batch.edge_index_dict)["user"][:seeds]
        labels = batch["user"].y[:seeds]
        return torch.nn.functional.cross_entropy(scores, labels), (scores.argmax(1) == labels).sum()

    step = ReplayedStep(
        loss_and_hits, model, torch.optim.Adam(model.parameters(), 0.01, fused=True)
    )
    for epoch in range(1, 4):
        hits = sum(step(batch)[1] for batch in loader)
        print(f"epoch {epoch}: accuracy {hits / data['user'].num_nodes:.3f}")
    print(f"{step.replays} of {3 * len(loader)} steps were replayed")


if __name__ == "__main__":
    main()
