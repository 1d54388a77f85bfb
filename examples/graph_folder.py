"""Reads a graph with typed edges and labelled nodes from a folder. See docs/example.md."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pandas as pd
import torch
from text_table import FolderError as FolderError
from text_table import Table, read_table
from torch import Tensor

SUFFIXES = (".tsv", ".csv", ".tsv.gz", ".csv.gz")
# An exponent needs its sign here, since 1e3 may be a hexadecimal id.
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]\d{1,3})?")
THOUSANDS = re.compile(r"([+-]?[1-9]\d{0,2}([.,\s'\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
NO_VALUE = re.compile(r"nan|-?inf(inity)?|null|none|#?n/?a|<na>|\\n|#[\w/]+[!?]", re.IGNORECASE)


@dataclass
class Split:
    node: Tensor
    label: Tensor


@dataclass
class Graph:
    """Nodes, relations and classes are numbered by first appearance."""

    head: Tensor
    relation: Tensor
    tail: Tensor
    train: Split
    test: Split
    num_nodes: int
    num_relations: int
    num_classes: int


class Names:
    """Numbers the names in some columns of a table, by first appearance."""

    def __init__(self, table: Table, *columns: str) -> None:
        self.file = table.path.name
        self.ids = {meaning(name): i for i, name in enumerate(distinct_names(table, *columns))}

    def __len__(self) -> int:
        return len(self.ids)

    def look_up(self, table: Table, column: str) -> Tensor:
        names = table.rows[column]
        ids = names.map({name: self.ids.get(meaning(name), -1) for name in names.unique()})
        table.refuse(ids < 0, column, f"is not in {self.file}")
        return torch.tensor(ids.to_numpy())


def readings(name: str) -> set[Decimal]:
    """The numbers that a name may spell: none for Ada, and two for 1.000."""
    name = name.replace("−", "-")
    found = {Decimal(name.replace(",", "."))} if NUMBER.fullmatch(name) else set()
    if grouped := THOUSANDS.fullmatch(name):
        found.add(Decimal(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"))
    return found


def meaning(name: str) -> Decimal | str:
    """What must be equal for two files to name one thing, as with 17 and 17.0."""
    numbers = readings(name)
    return numbers.pop() if len(numbers) == 1 else name


def distinct_names(table: Table, *columns: str) -> list[str]:
    """Refuses a second spelling of a number, and a lone NaN, which may or may not be new names."""

    def refuse(name: str, cause: str) -> None:
        for column in columns:
            table.refuse(table.rows[column] == name, column, cause)

    cells = table.rows[list(columns)]
    names: list[str] = pd.unique(cells.to_numpy().ravel()).tolist()
    spellings: dict[Decimal, str] = {}
    words = []
    for name in names:
        if not (numbers := readings(name)):
            words.append(name)
        for number in numbers:
            if (other := spellings.setdefault(number, name)) != name:
                line = (cells == other).any(axis="columns").idxmax()
                refuse(name, f"may or may not be the {other!r} of line {line}: use one spelling")
    if spellings and words and all(map(NO_VALUE.fullmatch, words)):
        refuse(words[0], "stands among numbers, and looks like a missing value")
    return names


def read_edges(folder: Path) -> tuple[Tensor, Names, Names]:
    """The heads, relations and tails as [3, edges], and the names of the nodes and relations."""
    table = read_table(find_file(folder, "edges"), ["head", "relation", "tail"])
    nodes, relations = Names(table, "head", "tail"), Names(table, "relation")
    columns = {"head": nodes, "relation": relations, "tail": nodes}
    edges = torch.stack([names.look_up(table, column) for column, names in columns.items()])
    return edges, nodes, relations


def read_graph(folder: Path) -> Graph:
    (head, relation, tail), nodes, relations = read_edges(folder)
    train, test = (read_table(find_file(folder, n), ["node", "label"]) for n in ("train", "test"))
    classes = Names(train, "label")
    known, unknown = to_split(train, nodes, classes), to_split(test, nodes, classes)
    is_known = pd.Series(torch.isin(unknown.node, known.node).numpy(), test.rows.index)
    test.refuse(is_known, "node", f"is also in {train.path.name}")
    return Graph(head, relation, tail, known, unknown, len(nodes), len(relations), len(classes))


def to_split(table: Table, nodes: Names, classes: Names) -> Split:
    for column in "node", "label":
        distinct_names(table, column)
    table.refuse(table.rows["node"].duplicated(), "node", "is listed twice")
    return Split(nodes.look_up(table, "node"), classes.look_up(table, "label"))


def find_file(folder: Path, name: str) -> Path:
    names = [name + suffix for suffix in SUFFIXES]
    try:
        found = sorted(file.name for file in folder.iterdir() if file.name.lower() in names)
    except OSError as error:
        raise FolderError(folder, f"is not a folder to read ({error.strerror})") from error
    if len(found) != 1:
        raise FolderError(folder, f"needs exactly one of {names}, but it has {found or 'none'}")
    return folder / found[0]
