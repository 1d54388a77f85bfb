"""`ReplayedStep`: a whole training step as one CUDA graph."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from pyg_lib.loader._assembly import Graph
from pyg_lib.loader._capture import Capture, Watch, forget_stream, is_input, leaves_of
from pyg_lib.nn._row_statistics import find_row_statistics

_OP = "ReplayedStep"
_MOST_MISSES = 20


class ReplayedStep:
    """Runs a step on each batch of a loader with `pad=True`, and replays it from a CUDA graph.

    A step is ``loss = function(batch)``, its backward pass and ``optimizer.step()``. It is captured
    once batches of the same shapes have come in a row. Any other batch, such as one that overflows
    its padding, runs as usual, and so does every batch on a CPU.

    Args:
        function: From a batch to its loss, or to a tuple that starts with the loss. It must read
            only real rows, such as the seeds'. A replay repeats its work on the GPU and none of its
            Python, so it must not wait for the GPU, as `item()` and indexing by a mask do.
        model: All modules that `function` calls.
        optimizer: Without one, the step only computes `function`, without gradients. Adam and its
            kin need `fused=True` or `capturable=True`.

    Raises:
        ValueError: If padding would change the model's results, as it does those of a `BatchNorm`,
            or if the optimizer cannot be captured.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(torch.randn(8, 4), torch.randint(8, (2, 30)))
        >>> loader = NeighborLoader(data, [3], batch_size=4, pad=True)
        >>> model = pyg_lib.nn.SAGEConv(4, 1)
        >>> def loss_of(batch):
        ...     return model(batch.x, batch.edge_index)[: batch.batch_size].square().mean()
        >>> step = ReplayedStep(loss_of, model, torch.optim.Adam(model.parameters(), fused=True))
        >>> losses = [step(batch) for batch in loader]
        >>> len(losses), step.replays  # Only a GPU replays.
        (2, 0)
    """

    replays: int
    """How many steps were replayed."""

    def __init__(
        self, function: Callable[[Any], Any], model: Module, optimizer: Optimizer | None = None
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"{_OP}: 'model' must be a Module, but it is {type(model).__name__}")
        self._function, self._model, self._optimizer = function, model, optimizer
        self._watch: Watch | None = None  # Once a first step has made the lazy parameters.
        self._capture: Capture | None = None
        self._captured_form: list[Any] | None = None
        self._last_form: list[Any] | None = None
        self._held: list[Any] = []
        self.replays = self._misses = 0
        if optimizer is not None:  # Otherwise `eval()` may yet come.
            self._refuse_row_statistics()

    def __call__(self, batch: Graph) -> Any:
        """The result of `function`, detached and in memory of its own."""
        if not isinstance(batch, Graph):
            raise TypeError(
                f"{_OP}: 'batch' must be a Data or a HeteroData, but it is {type(batch).__name__}"
            )
        leaves = leaves_of(batch)
        form = self._watch.form(leaves) if self._watch else None
        if self._capture and form == self._captured_form:
            self._last_form, self._misses, self.replays = None, 0, self.replays + 1
            return self._capture.replay(leaves)

        self._refuse_row_statistics()
        if not any(map(is_input, leaves)):
            return self._run(batch)
        self._refuse_what_no_graph_holds(leaves)
        self._misses += 1
        if self._misses == _MOST_MISSES and form and self._last_form:
            cause = (
                "the model or the optimizer" if form[1:] != self._last_form[1:] else "the batches"
            )
            warnings.warn(
                f"{_OP}: {_MOST_MISSES} steps in a row were not replayed, since the shapes or the "
                f"Python values of {cause} keep changing",
                stacklevel=2,
            )
        # The function may change its batch.
        unused = copy.deepcopy(batch) if form and form == self._last_form else None
        result = self._run(batch)
        self._watch, self._last_form = Watch(self._model, self._optimizer), form
        if unused is not None:
            self._capture = None  # Its memory is free for the next.
            self._capture = self._captured(unused)
            self._captured_form, self._held = form, self._watch.held(leaves)
        return result

    def _run(self, batch: Graph) -> Any:
        with torch.set_grad_enabled(self._optimizer is not None):
            result = self._function(batch)
        if self._optimizer is not None:
            # A graph would go on writing to any gradient that is there before it or after it.
            self._clear_gradients(self._optimizer)
            (result[0] if isinstance(result, tuple | list) else result).backward()
            self._optimizer.step()
            self._clear_gradients(self._optimizer)
        torch.clear_autocast_cache()  # It would keep the weights that this step began with.
        return tree_map_only(Tensor, Tensor.detach, result)

    def _clear_gradients(self, optimizer: Optimizer) -> None:
        optimizer.zero_grad()
        self._model.zero_grad()

    def _captured(self, batch: Graph) -> Capture:
        for parameter in self._model.parameters():
            forget_stream(parameter)
        try:
            with _capturable(self._optimizer.param_groups if self._optimizer else []):
                return Capture(self._run, batch)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise RuntimeError(
                f"{_OP}: a CUDA graph cannot capture the step. It must not wait for the GPU, as "
                f"item(), print() and indexing by a mask do, nor copy from the CPU. Cause: {error}"
            ) from error

    def _refuse_row_statistics(self) -> None:
        if (module := find_row_statistics(self._model)) is not None:
            raise ValueError(
                f"{_OP}: padding would change the results of {module}, which takes statistics over "
                "all rows. Use a norm of single rows, such as LayerNorm(mode='node'), or train "
                "without padding. If it is attention or a recurrent module within each row, set "
                "its 'row_wise' to True"
            )

    def _refuse_what_no_graph_holds(self, leaves: list[Any]) -> None:
        if any(isinstance(each, DistributedDataParallel) for each in self._model.modules()):
            raise ValueError(f"{_OP}: 'model' is a DistributedDataParallel, which it cannot replay")
        if any(isinstance(each, Tensor) and each.requires_grad for each in leaves):
            raise ValueError(
                f"{_OP}: an attribute of the batch requires a gradient, which a replay would not "
                "pass on. Look up learnt rows within the step, by the batch's 'n_id'"
            )
        for state in self._optimizer.state.values() if self._optimizer else ():
            for name, value in state.items():
                if isinstance(value, int | float) or (isinstance(value, Tensor) and value.is_cpu):
                    raise ValueError(
                        f"{_OP}: {type(self._optimizer).__name__} keeps its {name!r} on the CPU, "
                        "where no replay updates it. Make it with fused=True or capturable=True"
                    )


@contextmanager
def _capturable(groups: list[dict[str, Any]]) -> Iterator[None]:
    """A fused optimizer can be captured, but insists on an option that a CPU refuses."""
    changed = [group for group in groups if group.get("fused") and group.get("capturable") is False]
    for group in changed:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in changed:
            group["capturable"] = False
