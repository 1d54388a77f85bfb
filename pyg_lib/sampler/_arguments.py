"""Names a sampler's arguments, with or without types, and hands them to the shared checks."""

import functools
from collections.abc import Collection, Container, Iterable, Mapping, Sized

import torch
from torch import Tensor

from pyg_lib._kernels.types.graph import Graph, Vector
from pyg_lib._runtime.checks import check_ids, check_on, check_reals, count_segments
from pyg_lib._runtime.modes import is_readable
from pyg_lib._runtime.upload import upload


class Arguments:
    """Checks the tensors of one call, whose graph lies on `device`."""

    def __init__(self, op: str, device: torch.device, hetero: bool = False) -> None:
        self.op, self.device, self.hetero = op, device, hetero

    def name(self, argument: str, key: str | None = None) -> str:
        """An argument, or one entry of it, as the caller knows it."""
        if not self.hetero:
            return argument
        return f"{argument}_dict" if key is None else f'{argument}_dict["{key}"]'

    def error(self, problem: str) -> RuntimeError:
        return RuntimeError(f"{self.op}: {problem}")

    def has_keys(
        self, argument: str, given: Container[str], keys: Iterable[str], kind: str
    ) -> None:
        if missing := [key for key in keys if key not in given]:
            raise self.error(f"'{self.name(argument)}' must have every {kind}, but lacks {missing}")

    def known_seeds(self, seeds: Iterable[str], node_types: list[str]) -> None:
        if unknown := [key for key in seeds if key not in node_types]:
            raise self.error(f"'seed_dict' must have keys among {node_types}, but it has {unknown}")

    def no_stray_keys(self, argument: str, given: Collection[str], keys: Collection[str]) -> None:
        """A key outside `keys` may be a misspelling of one of them, unless all are given."""
        unknown = [key for key in given if key not in keys]
        if unknown and any(key not in given for key in keys):
            raise self.error(
                f"'{self.name(argument)}' must have keys among {list(keys)}, but it has {unknown}"
            )

    def one_length(self, argument: str, lists: Mapping[str, Sized]) -> None:
        lengths = {key: len(each) for key, each in lists.items()}
        if len(set(lengths.values())) > 1:
            raise self.error(
                f"'{self.name(argument)}' must have lists of one length, but has {lengths}"
            )

    def vector(self, name: str, values: Tensor, real: bool = False) -> Vector:
        (check_reals if real else check_ids)(self.op, name, values, ("length",))
        check_on(self.op, name, values, "the graph", self.device)
        return Vector(self.op, name, _unwrap(values))

    def pointer(self, name: str, values: Tensor) -> Vector:
        count_segments(self.op, name, values, "nodes + 1")
        return self.vector(name, values)

    def graph(self, rowptr: Tensor, col: Tensor) -> Graph:
        """A graph with one type of nodes."""
        pointer = self.pointer("rowptr", rowptr)
        return Graph(pointer, self.vector("col", col), num_targets=len(pointer) - 1)

    def seeds(self, name: str, values: Tensor) -> Vector:
        return self.vector(name, self.moved(name, values))

    def moved(self, name: str, values: Tensor) -> Tensor:
        """PyG's loaders keep their seeds on the CPU wherever the graph is."""
        return (
            values if values.device == self.device else upload(self.op, name, values, self.device)
        )

    def integers(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self.device)

    def numbering(self, size: int, dtype: torch.dtype) -> None:
        if size - 1 > torch.iinfo(dtype).max:
            raise self.error(f"{dtype} cannot number {size} sampled nodes: pass int64 seeds")

    def parallel_to(self, other: Vector, name: str, values: Tensor, real: bool = False) -> Vector:
        vector = self.vector(name, values, real)
        if len(vector) != len(other):
            raise vector.error(
                f"must be as long as '{other.name}' ({len(other)}), but its length is {len(vector)}"
            )
        return vector


def device_of(tensors: list[Tensor]) -> torch.device:
    return tensors[0].device if tensors else torch.device("cpu")


def id_limit(subgraphs: int) -> int:
    """The bound on node ids under which a node and its subgraph fit one int64 key."""
    return torch.iinfo(torch.int64).max // subgraphs


def result_dtype(*indices: Tensor) -> torch.dtype:
    """The dtype that holds the values of all `indices`."""
    return functools.reduce(
        torch.promote_types, {index.dtype for index in indices} or {torch.int64}
    )


def _unwrap(values: Tensor) -> Tensor:
    """The same values where a kernel can read them. Wrappers in a dictionary reach us unopened."""
    if is_readable(values) or values.device.type not in ("cpu", "cuda"):
        return values
    if hasattr(values, "as_tensor"):  # PyG's `Index`.
        return _unwrap(values.as_tensor())
    return torch.empty(values.shape, dtype=values.dtype, device=values.device).copy_(values)
