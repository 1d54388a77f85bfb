"""`ReplayedStep` trains on padded batches as a plain loop does on the others."""

import copy

import pytest
import torch
from loader_graphs import plain_graph, typed_graph
from torch.testing import assert_close
from torch_geometric import nn
from torch_geometric.data import Data

from pyg_lib.loader import NeighborLoader, ReplayedStep
from pyg_lib.nn import accelerate


class Typed(torch.nn.Module):
    def __init__(self, edge_types):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            nn.HeteroConv({each: nn.SAGEConv((-1, -1), width) for each in edge_types})
            for width in (8, 3)
        )

    def forward(self, batch):
        xs = {key: x.double() for key, x in batch.x_dict.items()}
        for conv in self.convs:
            xs = {key: x.tanh() for key, x in conv(xs, batch.edge_index_dict).items()}
        seeds = batch["user"].batch_size
        return torch.nn.functional.cross_entropy(xs["user"][:seeds], batch["user"].y[:seeds])


class Plain(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.sage = nn.GraphSAGE(5, 4, 2, **options)

    def forward(self, batch):
        return self.sage(batch.x.double(), batch.edge_index)[: batch.batch_size].square().mean()


def fused_adam(parameters):
    return torch.optim.AdamW(parameters, 0.01, fused=True)


def plain_step(model, optimizer):
    def step(batch):
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train_both(device, model, make_loader, make_optimizer=fused_adam, between=None):
    """For three epochs. Returns the number of replays."""
    model = model.to(device, torch.float64)
    with torch.no_grad():
        model(next(iter(make_loader(device=device))))
    outcomes = []
    for pad in False, True:
        torch.manual_seed(0)
        mine = accelerate(copy.deepcopy(model)) if pad else copy.deepcopy(model)
        optimizer, loader = make_optimizer(mine.parameters()), make_loader(device=device, pad=pad)
        step = ReplayedStep(mine, mine, optimizer) if pad else plain_step(mine, optimizer)
        losses = []
        for _ in range(3):
            losses += map(step, loader)
            if between:
                between(mine, optimizer)
        outcomes.append((losses, mine.state_dict()))
    assert_close(*outcomes, rtol=1e-5, atol=1e-7)  # Adam's own corrections are in float32.
    return step.replays


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_optimizer", [fused_adam, lambda parameters: torch.optim.SGD(parameters, 0.1, 0.9)]
)
def test_a_typed_model_with_a_short_last_batch(device, make_optimizer):
    data = typed_graph()

    def make_loader(**options):
        return NeighborLoader(data, [3, 2], "user", batch_size=6, shuffle=True, **options)

    replays = train_both(device, Typed(data.edge_types), make_loader, make_optimizer)
    assert replays == (3 * 6 - 3 if device.type == "cuda" else 0)


@pytest.mark.slow
def test_a_batch_that_overflows(device):
    edges = torch.stack([torch.arange(600), torch.full((600,), 450)])
    data, seeds = Data(x=torch.randn(600, 5), edge_index=edges), [*range(5), 450, *range(400)]
    first_few = torch.utils.data.SequentialSampler(range(8))

    def make_loader(**options):
        return NeighborLoader(data, [-1], seeds, sampler=first_few, **options)

    assert train_both(device, Plain(), make_loader) == (3 * 7 - 3 if device.type == "cuda" else 0)


def halve_the_rate(model, optimizer):
    optimizer.param_groups[0]["lr"] /= 2


def restore_the_optimizer(model, optimizer):
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


def move_a_weight(model, optimizer):
    weight = model.sage.convs[0].lin_l.weight
    weight.data = weight.data * 2


def freeze(model, optimizer):
    model.sage.convs[1].requires_grad_(False)


def replace_a_module(model, optimizer):
    model.sage.act = torch.nn.Tanh()


def evaluate(model, optimizer):
    model.eval()


@pytest.mark.parametrize(
    "change",
    [halve_the_rate, restore_the_optimizer, move_a_weight, freeze, replace_a_module, evaluate],
)
def test_a_change_between_steps_is_seen(gpu, change):
    data = plain_graph()

    def make_loader(**options):
        return NeighborLoader(data, [3, 2], batch_size=10, **options)

    assert train_both(gpu, Plain(dropout=1.0), make_loader, between=change) >= 3 + 4 + 4


def test_a_rate_on_the_gpu_may_change_in_every_step(gpu):
    model = Plain().to(gpu, torch.float64)
    optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.1, device=gpu), capturable=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: float(step < 5))
    step, weights = ReplayedStep(model, model, optimizer), []
    for batch in NeighborLoader(plain_graph(), [3], batch_size=10, device=gpu, pad=True):
        step(batch)
        schedule.step()
        weights.append(next(model.parameters()).clone())
    assert step.replays == 3
    assert not torch.equal(weights[3], weights[4])
    assert torch.equal(weights[4], weights[5])


def test_an_earlier_result_may_still_hold_its_autograd_graph(gpu):
    model = Plain().to(gpu, torch.float64)
    batches = list(NeighborLoader(plain_graph(), [3], batch_size=10, device=gpu, pad=True))
    first, step = model(batches[0]), ReplayedStep(model, model, fused_adam(model.parameters()))
    losses = list(map(step, batches))
    assert_close(losses[0], first)
    assert step.replays == 3


def test_lists_of_rows_do_not_prevent_a_replay_but_cannot_be_read(gpu):
    model, data = Plain().to(gpu, torch.float64), plain_graph()
    data.words = [f"node {i}" for i in range(60)]
    loader = NeighborLoader(data, [3], batch_size=10, device=gpu, pad=True)
    step = ReplayedStep(model, model)
    assert_close(list(map(step, batches := list(loader))), list(map(model, batches)))
    assert step.replays == 3
    with pytest.raises(RuntimeError, match="it reads 'words', which is no tensor"):
        list(map(ReplayedStep(lambda batch: model(batch) * len(batch.words[0]), model), loader))


def test_it_warns_if_nothing_is_ever_replayed(gpu):
    model = Plain().to(gpu, torch.float64)
    step, loader = ReplayedStep(model, model), NeighborLoader(plain_graph(), [1], device=gpu)
    with pytest.warns(UserWarning, match="of the batches keep changing"):
        list(map(step, (loader(range(size)) for size in range(1, 22))))


def test_without_an_optimizer_it_only_computes(device):
    model = Plain(norm="batch_norm").to(device, torch.float64)
    step = ReplayedStep(lambda batch: {"loss": model(batch)}, model)
    batches = list(NeighborLoader(plain_graph(), [3], batch_size=10, device=device, pad=True))
    with pytest.raises(ValueError, match="BatchNorm1d"):
        step(batches[0])
    model.eval()
    assert_close(list(map(step, batches)), [{"loss": model(batch)} for batch in batches])
    assert step.replays == (3 if device.type == "cuda" else 0)
    model.train()
    with pytest.raises(ValueError, match="BatchNorm1d"):
        step(batches[0])


@pytest.mark.parametrize("norm", ["BatchNorm", "GraphNorm", "LayerNorm"])
def test_statistics_over_rows_are_refused(norm):
    model = Plain(norm=norm)
    with pytest.raises(
        ValueError, match=rf"padding would change the results of 'sage.norms.0.*{norm}"
    ):
        ReplayedStep(model, model, fused_adam(model.parameters()))


def test_what_no_graph_can_hold_is_refused(gpu):
    model, data = Plain().to(gpu, torch.float64), plain_graph()
    loader = NeighborLoader(data, [3], batch_size=10, device=gpu, pad=True)
    with pytest.raises(ValueError, match="Adam keeps its 'step' on the CPU"):
        list(map(ReplayedStep(model, model, torch.optim.Adam(model.parameters())), loader))
    with pytest.raises(RuntimeError, match="cannot capture the step"):
        list(map(ReplayedStep(lambda batch: model(batch).item(), model), loader))
    step = ReplayedStep(model, model, fused_adam(model.parameters()))
    assert torch.stack(list(map(step, loader))).isfinite().all()
    assert torch.rand(3, device=gpu).max() < 1  # The failed capture has let go of the generator.
    data.x.requires_grad_()
    with pytest.raises(ValueError, match="requires a gradient"):
        step(next(iter(loader)))
