"""How pickles name our functions: by their public module, or by a private one of release 1.0."""

import sys
from types import FunctionType, ModuleType

from pyg_lib._runtime import config

# A pickle of 1.0 names the module that defined a function. This table never grows.
_PRIVATE_IN_1_0 = {
    "pyg_lib": "_backend _build",
    "pyg_lib.ops": "_assemble _coo _csr _grouped _index_sort _sampled _scatter _segment "
    "_spline_basis _spline_weighting _statistics _syrk _typed",
}


def publish(name: str) -> None:
    """Makes the package `name` the home of the functions that it exports from private modules."""
    package: ModuleType = sys.modules[name]
    for function in map(vars(package).get, package.__all__):
        if isinstance(function, FunctionType) and "._" in function.__module__:
            function.__module__ = name
    for old in _PRIVATE_IN_1_0[name].split():
        sys.modules[f"{name}.{old}"] = package
    sys.modules["pyg_lib._config"] = config
