"""Times the loaders against PyG's: of nodes, of links, and with features in host memory."""

import copy
import functools
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from cases import batches, models
from harness import command, measure, report
from torch_geometric import loader as stock
from torch_geometric.data import HeteroData

from pyg_lib import loader as ours

Row = dict[str, str | float]


class Workload(NamedTuple):
    name: str
    make_graph: Callable[[float], HeteroData]
    seed_type: str
    seeds: int
    fan_outs: list[int]
    time_attr: str | None = None


MAG = Workload("mag, 1,024, (10, 10)", batches.mag_graph, "paper", 1024, [10, 10])
DEEP_MAG = Workload("mag, 512, (5, 5, 5)", batches.mag_graph, "paper", 512, [5, 5, 5])
DATABASE = Workload("database, 512, (128, 64)", batches.database_graph, "entity0", 512, [128, 64])
TIMED = DATABASE._replace(name=f"{DATABASE.name}, with times", time_attr="time")


@functools.cache
def graph_of(make: Callable[[float], HeteroData], share: float) -> HeteroData:
    graph = make(share)
    for store in graph.node_stores:
        store.x = torch.randn(store.num_nodes, models.WIDTH)
    return graph


class Bench(NamedTuple):
    device: torch.device
    share: float
    steps: int

    def graph(self, work: Workload) -> HeteroData:
        graph = copy.copy(graph_of(work.make_graph, self.share))
        graph[work.seed_type].y = torch.arange(graph[work.seed_type].num_nodes) % 100
        for store in graph.node_stores if work.time_attr else ():
            store.time = torch.arange(store.num_nodes) * 7919 % 1000
        return graph

    def options(self, work: Workload, seeds_each: int = 1) -> dict[str, Any]:
        size = max(int(work.seeds * self.share), 8) // seeds_each
        return {"batch_size": size, "shuffle": True, "time_attr": work.time_attr}

    def nodes(
        self, module: Any, work: Workload, graph: HeteroData | None = None, **more: Any
    ) -> Any:
        graph, options = self.graph(work) if graph is None else graph, self.options(work) | more
        seeds = torch.randint(
            graph[work.seed_type].num_nodes, (self.steps * options["batch_size"],)
        )
        times = torch.full_like(seeds, 900) if work.time_attr else None
        return module.NeighborLoader(
            graph, work.fan_outs, (work.seed_type, seeds), times, **options
        )

    def milliseconds(self, loader: Iterable[Any], step: Callable[[Any], object] = id) -> float:
        """For each batch of an epoch, after one to warm up."""
        synchronize = torch.get_device_module(self.device).synchronize
        for _ in range(2):
            synchronize()
            start = time.perf_counter()
            for batch in loader:
                step(batch)
        synchronize()
        return (time.perf_counter() - start) * 1e3 / self.steps


def alone(bench: Bench) -> Iterable[Row]:
    """With the features, and for PyG with the copy to the device."""
    for work in MAG, DEEP_MAG, DATABASE, TIMED:
        theirs = bench.milliseconds(bench.nodes(stock, work), lambda batch: batch.to(bench.device))
        mine = bench.milliseconds(bench.nodes(ours, work, device=bench.device))
        yield {"graph, seeds, fan-outs": work.name, "PyG, ms": theirs, "ours, ms": mine}


def links(bench: Bench) -> Iterable[Row]:
    """Each link brings four seeds, with its negative. All have the type of the node loader's."""
    graph, options = bench.graph(TIMED), bench.options(TIMED, seeds_each=4)
    pairs = torch.randint(
        graph[TIMED.seed_type].num_nodes, (2, bench.steps * options["batch_size"])
    )
    loader = ours.LinkNeighborLoader(
        graph, TIMED.fan_outs, ((TIMED.seed_type, "like", TIMED.seed_type), pairs),
        edge_label_time=torch.full_like(pairs[0], 900), neg_sampling="binary", device=bench.device,
        **options,
    )  # fmt: skip
    of_links = bench.milliseconds(loader)
    of_nodes = bench.milliseconds(bench.nodes(ours, TIMED, device=bench.device))
    yield {"nodes, ms": of_nodes, "links, ms": of_links, "ratio": of_links / of_nodes}


def host(bench: Bench) -> Iterable[Row]:
    """The bytes of a batch's features, over all of its time."""
    if bench.device.type != "cuda":
        return
    pinned = torch.empty(2**28, dtype=torch.uint8, pin_memory=True)
    copy_it = functools.partial(pinned.to, bench.device, non_blocking=True)
    ceiling = pinned.nbytes / measure.microseconds(copy_it, bench.device) / 1e3
    with tempfile.TemporaryDirectory() as folder:
        mapped = bench.graph(MAG)
        for key, x in mapped.x_dict.items():
            np.save(f"{folder}/{key}.npy", x.numpy())
            mapped[key].x = np.load(f"{folder}/{key}.npy", mmap_mode="r")
        for place, graph in ("host memory", None), ("a mapped file", mapped):
            loader = bench.nodes(ours, MAG, graph, device=bench.device, keep_on_host=["x"])
            size = sum(x.nbytes for batch in loader for x in batch.x_dict.values()) / bench.steps
            rate = size / bench.milliseconds(loader) / 1e6
            yield {
                "features in": place,
                "GB/s": rate,
                "pinned copy, GB/s": ceiling,
                "ratio": rate / ceiling,
            }


SUITES = {suite.__name__: suite for suite in (alone, links, host)}


def main() -> None:
    parser = command.parser(__doc__, list(SUITES), scales=True)
    parser.add_argument("--steps", type=int, default=100, help="batches in an epoch")
    arguments = parser.parse_args()
    device = command.start(arguments)
    share = command.share(arguments, device)
    bench = Bench(device, share, arguments.steps)

    runs = {}
    print(f"{measure.device_name(device)}, torch {torch.__version__}")
    for name in arguments.suites:
        if rows := list(SUITES[name](bench)):
            runs[name] = rows
            cells = [
                {k: v if isinstance(v, str) else f"{v:.2f}" for k, v in row.items()} for row in rows
            ]
            print(f"\n{name}: {SUITES[name].__doc__}\n\n{report.markdown(cells)}", flush=True)
    command.save(arguments.out / "loader.json", device, runs=runs)


if __name__ == "__main__":
    main()
