"""Reads a graph with typed edges, and its splits, from a folder. See docs/example.md."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pandas as pd
import torch
from text_table import FolderError as FolderError
from text_table import Table, read_table
from torch import Tensor

TRIPLE = ["head", "relation", "tail"]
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


@dataclass
class Triples:
    """Each split holds heads, relations and tails as [3, triples]."""

    train: Tensor
    valid: Tensor
    test: Tensor
    num_nodes: int
    num_relations: int


class Names:
    """Numbers the names in some columns of a table, by first appearance."""

    def __init__(self, table: Table, *columns: str) -> None:
        self.file = table.path.name
        self.ids: dict[Decimal | str, int] = {}
        self.add(table, *columns)

    def add(self, table: Table, *columns: str) -> None:
        for name in distinct_names(table, *columns):
            self.ids.setdefault(meaning(name), len(self.ids))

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
    table = read_table(find_file(folder, "edges"), TRIPLE)
    nodes, relations = Names(table, "head", "tail"), Names(table, "relation")
    return to_edges(table, nodes, relations), nodes, relations


def to_edges(table: Table, nodes: Names, relations: Names) -> Tensor:
    columns = {"head": nodes, "relation": relations, "tail": nodes}
    return torch.stack([names.look_up(table, column) for column, names in columns.items()])


def read_triples(folder: Path) -> Triples:
    tables = [read_table(find_file(folder, name), TRIPLE) for name in ("train", "valid", "test")]
    nodes, relations = Names(tables[0], "head", "tail"), Names(tables[0], "relation")
    for table in tables[1:]:  # The usual benchmarks hold out a few nodes with all their triples.
        nodes.add(table, "head", "tail")
    train, valid, test = splits = [to_edges(table, nodes, relations) for table in tables]
    refuse_repeats(tables, splits)
    return Triples(train, valid, test, len(nodes), len(relations))


def refuse_repeats(tables: list[Table], splits: list[Tensor]) -> None:
    """A model could read the answer for a repeated triple off its graph."""
    rows = pd.concat(
        {
            t.path: pd.DataFrame(s.T.numpy(), t.rows.index)
            for t, s in zip(tables, splits, strict=True)
        }
    )
    if (is_repeat := rows.duplicated()).any():
        path, line = is_repeat.idxmax()
        first_path, first_line = (rows == rows[is_repeat].iloc[0]).all(axis="columns").idxmax()
        raise FolderError(path, f"repeats line {first_line} of {first_path.name}", line)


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
