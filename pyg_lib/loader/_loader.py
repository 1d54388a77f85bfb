"""What the loaders share. PyG's classes still read the arguments, and torch's draw the seeds."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, get_worker_info
from torch_geometric.sampler import BaseSampler

from pyg_lib.loader._assembly import Assembler, Gathered, Graph
from pyg_lib.loader._epoch import Epoch
from pyg_lib.loader._padding import Room, keeping_generators, trial_seeds
from pyg_lib.loader._placement import CPU, Placement
from pyg_lib.loader._prefetch import Prefetcher
from pyg_lib.loader._ranks import share_out
from pyg_lib.loader._sample import Output, Sample, from_output
from pyg_lib.loader._sampler import Finish, NeighborSampler
from pyg_lib.loader._schema import Schema, Source

Index = Tensor | Sequence[int]
Started = Sample | Callable[[], Sample]

_OF_WORKERS = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "multiprocessing_context",
)
_NOT_FOR_SAMPLING = (
    "data", "transform", "input_nodes", "input_time", "input_id", "edge_label_index", "_assembler",
    "_items",
)  # fmt: skip


class Loader(DataLoader[Any]):
    """Stands before PyG's `NodeLoader` or `LinkLoader`, whose arguments are `options`."""

    data: Source
    custom_cls: type[Graph] | None
    filter_per_worker: bool
    transform: Callable[[Graph], Any] | None
    transform_sampler_output: Callable[[Output], Output] | None

    def __init__(
        self,
        schema: Schema,
        placement: Placement,
        graph_sampler: BaseSampler,
        seeds: int,
        pad: bool,
        distributed: bool,
        options: dict[str, Any],
    ) -> None:
        self._schema, self._placement = schema, placement
        self._ranks = share_out(schema.op, seeds, options) if distributed else None
        if self._ranks is not None:
            options["sampler"] = self._ranks
        is_on_gpu = isinstance(graph_sampler, NeighborSampler) and graph_sampler.device != CPU
        if is_on_gpu and options.get("num_workers", 0) > 0:
            options = {name: value for name, value in options.items() if name not in _OF_WORKERS}
        if placement.device not in (None, CPU):
            options |= {"filter_per_worker": False, "pin_memory": False}
        super().__init__(**options)
        del self.collate_fn  # A bound method, whose cycle would keep the graph until the next GC.

        self._room: Room | None = None
        if pad:
            with keeping_generators():
                trials = [self._start(index)(None).real for index in trial_seeds(schema.op, self)]
            self._room = Room.estimate(schema, trials)
        self._assembler: Assembler | None = None
        self._seen: list[tuple[Any, ...]] = []
        self._items: list[tuple[str, Any]] = []
        self._refresh()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._refresh()
        if self._ranks is not None:
            self._ranks.set_epoch(self._ranks.epoch + 1)
        assembler, ending = self._assembler, ExitStack()
        assert assembler is not None

        def gather(started: Started) -> Gathered:
            return assembler.gather(started if isinstance(started, Sample) else started())

        drawn: Any = super().__iter__()
        if self.num_workers > 0 and not self.persistent_workers:
            ending.callback(drawn._shutdown_workers)
        gathered: Iterator[Gathered]
        if gpu := self._placement.gpu:
            gathered = ending.enter_context(
                closing(Prefetcher(self._schema.op, drawn, gather, gpu))
            )
        elif self.filter_per_worker:
            return Epoch(drawn, drawn, ending)
        else:
            gathered = map(gather, drawn)
        return Epoch(map(self.filter_fn, gathered), drawn, ending)

    def __call__(self, index: Index) -> Any:
        """The batch of the seeds at these positions."""
        self._refresh()
        return self.filter_fn(self._start(index)(self._room))

    def __getstate__(self) -> dict[str, Any]:
        """Workers that are not forked get this, and torch moves its tensors to shared memory.

        That must not happen to pages that a GPU reads. Its workers only sample, from copies.
        """
        state = vars(self)
        if get_spawning_popen() is None or not self._placement.gpu:
            return state
        for name in state.keys() & {"input_data", "neg_sampling"}:
            state[name] = copy.deepcopy(state[name])  # Kept: a worker maps it only once it runs.
        return state | dict.fromkeys(_NOT_FOR_SAMPLING)

    def collate_fn(self, index: Index) -> Any:
        finish = self._start(index)
        if self._placement.gpu and get_worker_info() is None:
            return functools.partial(finish, self._room)
        sample = finish(self._room)
        return self.filter_fn(sample) if self.filter_per_worker else sample

    def filter_fn(self, sample: Sample | Gathered) -> Any:
        """Every batch comes through here, so that a subclass can add to it."""
        if isinstance(sample, Sample):
            assert self._assembler is not None
            sample = self._assembler.gather(sample)
        batch = sample.assembler.finish(sample)
        if self.transform is None:
            self._label(batch, sample.metadata)
            return batch
        # Transforms look up labels by `input_id`. On the CPU, it indexes tensors of any device.
        self._label(batch, [sample.input_id, *sample.metadata[1:]])
        batch = self.transform(batch)
        if self._placement.device not in (None, CPU) and isinstance(batch, Graph):
            sample.assembler.bring_back(batch)
        return batch

    @property
    def _graph_sampler(self) -> Any:
        """Under the name that PyG's loader gives it."""
        raise NotImplementedError

    def _start_ours(self, index: Tensor) -> Finish:
        raise NotImplementedError

    def _sample(self, index: Tensor) -> Output:
        """Through the interface that all of PyG's samplers have."""
        raise NotImplementedError

    def _label(self, batch: Graph, metadata: list[Any]) -> None:
        """Adds the attributes that tell of the seeds."""
        raise NotImplementedError

    def _get_iterator(self) -> Any:
        return DataLoader._get_iterator(self)  # PyG's would apply `filter_fn`.

    def _start(self, index: Index) -> Finish:
        sampler = self._graph_sampler
        if not isinstance(index, Tensor):  # Torch takes three times as long to read a list.
            index = torch.from_numpy(np.array(index, dtype=np.int64))
        is_direct = isinstance(sampler, NeighborSampler) and not sampler.is_bidirectional
        if is_direct and not self.transform_sampler_output:
            return self._start_ours(index)
        output = self._sample(index)
        if self.transform_sampler_output:
            output = self.transform_sampler_output(output)
        sample = from_output(output, self._schema, sampler.edge_permutation)
        return lambda room: sample

    def _refresh(self) -> None:
        """PyG's loaders see an attribute that was replaced or edited, so ours do in each epoch."""
        stores = self.data.stores if isinstance(self.data, Graph) else []
        items = [item for store in stores for item in store._mapping.items()]
        seen = [(name, id(value), *_edits(value, self._placement.device)) for name, value in items]
        if self._assembler is None or seen != self._seen:
            self._assembler = None  # Its memory is free for the next.
            self._assembler = Assembler(
                self.data, self._schema, self._placement, self._room, self.custom_cls
            )
            self._seen, self._items = seen, items  # No other value can have their ids meanwhile.


def _edits(value: Any, device: torch.device | None) -> tuple[Any, ...]:
    """What changes when a tensor and the loader's copy of it come apart."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.requires_grad:
        return ()
    may_be_copied = device not in (None, value.device) and not value.is_inference()
    return value.data_ptr(), value.shape, value.stride(), value._version if may_be_copied else 0
