"""The checks that scores and rankings share. None but `check_links` reads a value."""

from torch import Tensor

from pyg_lib._runtime.checks import Sizes, check_device, check_floating, check_ids, check_range
from pyg_lib.ops._graph.edges import count_edges
from pyg_lib.ops._graph.record import check_ends

Names = tuple[str, str]
"""Of the argument that holds some links' nodes, and of that with their types."""

EDGES: Names = "edge_index", "edge_type"


def check_embeddings(op: str, src: Tensor, dst: Tensor, relation: Tensor | None) -> None:
    sizes = Sizes(op)
    named = [("src", src, "sources"), ("dst", dst, "destinations")]
    if relation is not None:
        named.append(("relation", relation, "relations"))
    for name, matrix, rows in named:
        sizes.bind(name, matrix, (rows, "width"))
        check_floating(op, name, matrix)
        check_device(op, name, matrix, "src", src)


def check_edges(
    op: str, names: Names, ends: Tensor, types: Tensor | None, src: Tensor, relation: Tensor | None
) -> None:
    count_edges(op, names[0], ends)
    check_types(op, names, ends, types, src, relation)


def check_types(
    op: str, names: Names, nodes: Tensor, types: Tensor | None, src: Tensor, relation: Tensor | None
) -> None:
    """The last axis of `nodes` counts the links."""
    check_device(op, names[0], nodes, "src", src)
    if (types is None) != (relation is None):
        given, missing = ("relation", names[1]) if types is None else (names[1], "relation")
        raise ValueError(f"{op}: '{missing}' must be given with '{given}', but it is None")
    if types is not None:
        sizes = Sizes(op)
        sizes["edges"] = nodes.shape[-1]
        sizes.bind(names[1], types, ("edges",))
        check_ids(op, names[1], types)
        check_device(op, names[1], types, "src", src)


def check_links(
    op: str, names: Names, ends: Tensor, types: Tensor | None, counts: tuple[int, int, int]
) -> None:
    """Against the numbers of sources, destinations and relations. Synchronises a GPU."""
    check_ends(op, f"'{names[0]}'", ends.long(), counts[:2])
    if types is not None:
        check_range(op, names[1], types, counts[2])


def count_rows(src: Tensor, dst: Tensor, relation: Tensor | None) -> tuple[int, int, int]:
    """Pairs count as triples of one relation."""
    return src.shape[0], dst.shape[0], 1 if relation is None else relation.shape[0]
