"""Tells one state of the native sources from another. The build runs this file too, alone."""

import hashlib
from pathlib import Path

_SUFFIXES = {".h", ".cpp", ".cuh", ".cu"}


def source_hash(root: Path, device_type: str) -> int:
    """Of all that the library for "cpu" or "cuda" may include, in the clone at `root`."""
    folders = ["csrc", "pyg_lib/include"] if device_type == "cuda" else ["csrc"]
    other = "cpu" if device_type == "cuda" else "cuda"
    digest = hashlib.sha256()
    for path in sorted(path for folder in folders for path in (root / folder).rglob("[!.]*")):
        name = path.relative_to(root)
        if path.suffix in _SUFFIXES and other not in name.parts:
            digest.update(name.as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return int.from_bytes(digest.digest()[:7], "big")
