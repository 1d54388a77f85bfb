"""The folder in which programs may keep what they download for pyg_lib."""

import os
from pathlib import Path

_chosen: str | None = None


def get_home_dir() -> str:
    """The folder last set, or else `$PYG_LIB_HOME`, or else `~/.cache/pyg_lib`.

    pyg_lib itself stores nothing there.

    Examples:
        >>> set_home_dir("downloads")
        >>> get_home_dir()
        'downloads'
    """
    if _chosen is not None:
        return _chosen
    folder = os.environ.get("PYG_LIB_HOME") or Path("~", ".cache", "pyg_lib")
    return os.path.expanduser(folder)  # noqa: PTH111 - a `Path` would respell the rest.


def set_home_dir(path: str) -> None:
    """Sets the folder of `get_home_dir` for this process, without creating it.

    Examples:
        >>> set_home_dir("downloads")
        >>> get_home_dir()
        'downloads'
    """
    global _chosen
    _chosen = path
