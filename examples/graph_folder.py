"""Reads a graph with typed edges and labelled nodes from a folder. See docs/example.md."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

SUFFIXES = (".tsv", ".csv", ".tsv.gz", ".csv.gz")


class FolderError(Exception):
    """A file that is missing or cannot be understood, and why."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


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
class Table:
    """The rows of a file as text, indexed by line number. An id is a name like any other."""

    path: Path
    rows: pd.DataFrame

    def refuse(self, bad: pd.Series, column: str, cause: str) -> None:
        """Stops at the first bad row, if there is one."""
        if bad.any():
            line = bad.idxmax()
            raise FolderError(
                self.path, f"line {line}: {column} {self.rows[column][line]!r} {cause}"
            )

    def numbers(self, column: str, names: pd.Index) -> Tensor:
        return torch.tensor(names.get_indexer(self.rows[column]))


def read_graph(folder: Path) -> Graph:
    edges = read_table(folder, "edges", ["head", "relation", "tail"])
    train = read_table(folder, "train", ["node", "label"])
    test = read_table(folder, "test", ["node", "label"])

    nodes = pd.Index(edges.rows[["head", "tail"]].to_numpy().ravel()).unique()
    relations = pd.Index(edges.rows["relation"]).unique()
    classes = pd.Index(train.rows["label"]).unique()

    for split in train, test:
        split.refuse(~split.rows["node"].isin(nodes), "node", f"is not in {edges.path.name}")
        split.refuse(split.rows["node"].duplicated(), "node", "is listed twice")
    test.refuse(test.rows["node"].isin(train.rows["node"]), "node", f"is also in {train.path.name}")
    test.refuse(~test.rows["label"].isin(classes), "label", f"is not in {train.path.name}")

    return Graph(
        head=edges.numbers("head", nodes),
        relation=edges.numbers("relation", relations),
        tail=edges.numbers("tail", nodes),
        train=Split(train.numbers("node", nodes), train.numbers("label", classes)),
        test=Split(test.numbers("node", nodes), test.numbers("label", classes)),
        num_nodes=len(nodes),
        num_relations=len(relations),
        num_classes=len(classes),
    )


def read_table(folder: Path, name: str, columns: list[str]) -> Table:
    path = find_file(folder, name)
    try:
        # With a header of its own, pandas would take the surplus fields of long rows for an index.
        cells = pd.read_csv(
            path,
            sep=None,
            engine="python",
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            encoding="utf-8-sig",
        )
    except UnicodeError as error:
        raise FolderError(path, f"is not UTF-8 text ({error})") from error
    except (OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        raise FolderError(path, f"cannot be read as a table ({error})") from error

    cells = cells.fillna("").apply(tidy)
    cells.index += 1
    header = cells.iloc[0].str.lower().tolist()
    if any(header.count(column) != 1 for column in columns):
        raise FolderError(path, f"line 1 must name the columns {columns}, but it has {header}")
    rows = cells.set_axis(header, axis="columns").iloc[1:]
    table = Table(path, rows.loc[(rows != "").any(axis="columns"), columns])
    if table.rows.empty:
        raise FolderError(path, "has no rows below its header")
    for column in columns:
        table.refuse(table.rows[column] == "", column, "is empty")
        table.refuse(table.rows[column].str.contains("\n"), column, "spans lines: check its quotes")
    return table


def tidy(names: pd.Series) -> pd.Series:
    """Undoes what exports do to a name: padding, decomposed accents, 17.0 for 17."""
    return names.str.strip().str.normalize("NFC").str.replace(r"^(\d+)\.0+$", r"\1", regex=True)


def find_file(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise FolderError(folder, "is not a folder")
    names = [name + suffix for suffix in SUFFIXES]
    found = [file for file in names if (folder / file).exists()]
    if len(found) != 1:
        raise FolderError(folder, f"needs exactly one of {names}, but it has {found or 'none'}")
    return folder / found[0]
