"""Node and edge types, as the ops spell them."""

EdgeType = tuple[str, str, str]
Ends = dict[str, tuple[str, str]]


def key_of(edge_type: EdgeType) -> str:
    return "__".join(edge_type)


def ends_by_key(op: str, edge_types: list[EdgeType]) -> Ends:
    """The (src, dst) types of each edge type."""
    ends = {key_of(edge_type): (edge_type[0], edge_type[2]) for edge_type in edge_types}
    if len(ends) < len(edge_types):
        raise RuntimeError(
            f"{op}: the edge types must differ when joined by '__', but they are {edge_types}"
        )
    return ends


def with_ends(node_types: list[str], ends: Ends) -> list[str]:
    """`node_types`, and after them any that only the edge types name."""
    return list(dict.fromkeys(node_types + [end for two in ends.values() for end in two]))
