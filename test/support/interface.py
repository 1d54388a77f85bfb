"""The public interface as text. Running this file writes that to test/data/interface.txt."""

import importlib
import inspect
from pathlib import Path

import torch

from pyg_lib.nn._generated import is_generated

PINNED = Path(__file__).parents[1] / "data" / "interface.txt"
MODULES = [
    "pyg_lib",
    "pyg_lib.classes",
    "pyg_lib.loader",
    "pyg_lib.nn",
    "pyg_lib.ops",
    "pyg_lib.ops.scatter_reduce",
    "pyg_lib.optim",
    "pyg_lib.partition",
    "pyg_lib.sampler",
    "pyg_lib.testing",
]


def public_names(module_name):
    """What is in `__all__`, or else defined there without an underscore. Modules do not count."""
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module_name and not name.startswith("_")
    ]
    values = {name: getattr(module, name) for name in sorted(names)}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def schemas():
    """Those with an underscore count too: exported and scripted programs on disk call them."""
    return sorted(str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("pyg::"))


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "pyg_lib"


def members(kind):
    """What our own classes give to `kind`. What torch and PyG give it is theirs to change."""
    ours = [base for base in kind.__mro__ if _is_ours(base)]
    keys = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    public = sorted(key for key in keys if key == "__init__" or not key.startswith("_"))
    found = {key: getattr(kind, key, None) for key in public}
    return {key: member for key, member in found.items() if not is_generated(member, kind)}


def foreign_base(kind):
    return next(base for base in kind.__mro__ if not _is_ours(base))


def _signature(function):
    """Without annotations, which print differently in each version of Python."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def _describe(name, value):
    if inspect.isfunction(value):
        yield f"{name}{_signature(value)}"
        return
    kind = value if inspect.isclass(value) else type(value)
    yield f"class {name}({foreign_base(kind).__name__})" if kind is value else name
    for key, member in members(kind).items():
        yield f"    {key}{_signature(member) if inspect.isfunction(member) else ''}"


def describe():
    sections = {
        module: [line for item in public_names(module).items() for line in _describe(*item)]
        for module in MODULES
    } | {"torch.ops.pyg": schemas()}
    return "\n".join(f"# {title}\n" + "\n".join(lines) + "\n" for title, lines in sections.items())


if __name__ == "__main__":
    PINNED.write_text(describe())
