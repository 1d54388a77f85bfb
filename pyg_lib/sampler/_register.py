"""Registration of the samplers under `torch.ops.pyg`."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException

_library = torch.library.Library("pyg", "FRAGMENT")


def register(
    schema: str, kernel: Callable[..., Any], shape: Callable[..., Any] | None = None
) -> None:
    """Defines a random op for all devices. Without `shape`, `torch.compile` runs it eagerly."""
    # Without the tag, a compiler may merge two calls with the same arguments.
    name = _library.define(schema, tags=(torch.Tag.nondeterministic_seeded,))

    def untraced(*args: Any) -> Any:
        # Disabling the compiler imports it, which takes seconds: do so only if it can be running.
        return (torch.compiler.disable(kernel) if "torch._dynamo" in sys.modules else kernel)(*args)

    def unknown_shape(*args: Any) -> Any:
        raise DynamicOutputShapeException(getattr(torch.ops.pyg, name).default)

    # This key also serves a call without a device: the dispatcher sees no tensor in a dictionary.
    _library.impl(name, untraced, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyg::{name}", shape or unknown_shape, lib=_library)
