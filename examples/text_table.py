"""Reads named columns from a CSV or TSV file, and refuses what could be read in two ways."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

SEPARATORS = "\t,;|"
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
RULE = re.compile(r"[\s|]*(:?-{3,}:?[\s|]+)+:?-{3,}:?[\s|]*")  # Below the header, in Markdown.


class FolderError(Exception):
    """A file that is missing or cannot be understood, and why."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(f"{path}: {cause}" if line is None else f"{path}: line {line}: {cause}")


@dataclass
class Table:
    """The rows of a file as text, indexed by line number."""

    path: Path
    rows: pd.DataFrame

    def refuse(self, bad: pd.Series, column: str, cause: str) -> None:
        """Stops at the first bad row, if there is one."""
        if bad.any():
            line = bad.idxmax()
            raise FolderError(self.path, f"{column} {self.rows[column][line]!r} {cause}", line)


def read_table(path: Path, columns: list[str]) -> Table:
    lines = read_lines(path)
    start, separator = find_header(path, lines, columns)
    lines = lines.loc[start:]
    # Many TSV files quote nothing. Where each line has all its tabs, no quote can be hiding one.
    quoted = list(find_quoted_cells(lines, separator))
    is_literal = separator == "\t" and (
        len({line.count("\t") for line in lines if line.strip()}) < 2
        or not any({"\t", "\n"} & set(inside) for inside, _ in quoted)
    )
    cells = split_cells(path, lines, separator, csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL)

    header = [title(cell) for cell in cells.loc[start]]
    if any(header.count(column) != 1 for column in columns):
        raise FolderError(path, f"must name each of {columns} once, but it has {header}", start)
    places = [header.index(column) for column in columns]
    refuse_swallowed_rows(path, lines, cells.index, separator, max(places))

    skipped = find_headers_and_blanks(path, lines[cells.index], separator, columns)
    table = Table(path, cells.drop(skipped)[places].set_axis(columns, axis="columns"))
    if table.rows.empty:
        raise FolderError(path, "is a header with no rows below it", start)
    is_comment = lines[table.rows.index].str.startswith("# ")
    table.refuse(is_comment, columns[0], "is on a line that may be a comment")
    # pandas drops the quotes of "Big" Joe, which could make two names one.
    joined = {inside.replace('""', '"') + after for inside, after in quoted if after.strip()}
    for column in columns:
        if joined and not is_literal:
            has_quote = lines[table.rows.index].str.contains('"')
            table.refuse(
                table.rows[column].isin(joined) & has_quote, column, "goes on after a quote"
            )
        tidy_column(table, column, is_literal)
    return table


def read_lines(path: Path) -> pd.Series:
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if path.suffix.lower() == ".gz" else data).decode()
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise FolderError(path, "is not UTF-8 text: save the file as UTF-8", line) from error
    except (OSError, EOFError, zlib.error) as error:
        raise FolderError(path, f"cannot be read ({error})") from error
    # Joined files have a byte order mark at the start of each.
    lines = io.StringIO(text.replace("\ufeff", ""), newline=None).read().split("\n")
    if "\0" in text:  # pandas would end the cell there.
        line = next(number for number, line in enumerate(lines, 1) if "\0" in line)
        raise FolderError(path, "has a NUL character: save the file as UTF-8", line)
    return pd.Series(lines, index=range(1, len(lines) + 1), dtype=object)


def title(cell: str) -> str:
    return cell.strip().strip('"').strip().lower()


def titles(line: str, separator: str) -> list[str]:
    return [title(cell) for cell in line.split(separator)]


def may_be_a_row(line: str, separator: str, cells: int) -> bool:
    """Words with spaces between them and another separator are a title."""
    separators = separator if " " in line.strip() else SEPARATORS
    return not line.startswith("# ") and any(
        sum(map(bool, titles(line, each))) >= cells for each in separators
    )


def find_header(path: Path, lines: pd.Series, columns: list[str]) -> tuple[int, str]:
    """The first line that names the columns, and what separates them. Titles may stand above it."""
    for start, line in lines.items():
        for separator in SEPARATORS:
            if set(columns) <= set(titles(line, separator)):
                for number, above in lines.loc[: start - 1].items():
                    if may_be_a_row(above, separator, len(columns)):
                        cause = f"{above!r:.80} may be a row, but the header is on line {start}"
                        raise FolderError(path, cause, number)
                return start, separator
    number, line = next((item for item in lines.items() if item[1].strip()), (1, ""))
    cause = f"must name the columns {columns}, between tabs, commas, semicolons or |"
    raise FolderError(path, f"{cause}, but it is {line!r:.80}", number)


def find_quoted_cells(lines: pd.Series, separator: str) -> Iterator[tuple[str, str]]:
    """What stands within the quotes of each cell that starts with one, and what follows them."""
    in_cell = f"[^{separator}\n]"
    pattern = rf'(?<!{in_cell}) *"([^"]*(?:""[^"]*)*)"(?!")({in_cell}*)'
    return ((found[1], found[2]) for found in re.finditer(pattern, "\n".join(lines)))


def split_cells(path: Path, lines: pd.Series, separator: str, quoting: int) -> pd.DataFrame:
    """Each row is indexed by its first line. A quoted cell may take further ones."""
    text = "\n".join(lines) + "\n"

    def read(rows: int | None = None) -> pd.DataFrame:
        # With a header of its own, pandas would take the surplus cells of long rows for an index.
        return pd.read_csv(
            io.StringIO(text),
            sep=separator,
            quoting=quoting,
            header=None,
            nrows=rows,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )

    def heights(cells: pd.DataFrame) -> pd.Series:
        return 1 + cells.map(lambda cell: cell.count("\n")).sum(axis="columns")

    try:
        cells = read()
    except pd.errors.ParserError as error:  # It counts rows, which need not be lines.
        if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            above, cause = int(found[2]) - 1, f"has {found[3]} cells, but the header has {found[1]}"
        elif found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            above, cause = int(found[1]), "opens a quote that is never closed"
        else:
            raise FolderError(path, f"cannot be read as a table ({error})") from error
        line = lines.index[heights(read(above)).sum() if above else 0]
        raise FolderError(path, cause, line) from error
    if len(cells) == len(lines):
        return cells.set_axis(lines.index)
    return cells.set_axis(lines.index[heights(cells).cumsum().shift(fill_value=0)])


def refuse_swallowed_rows(
    path: Path, lines: pd.Series, starts: pd.Index, separator: str, last_place: int
) -> None:
    """Two stray quotes join all lines between them. So only one line of a row may look like one."""
    if len(starts) < len(lines):
        whole = lines.index[lines.str.count(re.escape(separator)) >= last_place]
        owners = starts[starts.searchsorted(whole, side="right") - 1]
        if (is_swallowed := owners.duplicated()).any():
            cause = f"opens a quote that swallows line {whole[is_swallowed][0]}, which may be a row"
            raise FolderError(path, cause, owners[is_swallowed][0])


def find_headers_and_blanks(
    path: Path, lines: pd.Series, separator: str, columns: list[str]
) -> list[int]:
    """The lines that are no rows. Joined files repeat their header."""
    header, found = titles(lines.iloc[0], separator), []
    for number, line in lines.items():
        if not line.replace('""', "").replace(separator, "").strip() or RULE.fullmatch(line):
            found.append(number)
        elif columns[0] in line.lower() and set(columns) <= set(names := titles(line, separator)):
            if any(names.index(column) != header.index(column) for column in columns):
                raise FolderError(path, "repeats the header with the columns elsewhere", number)
            found.append(number)
    return found


def tidy_column(table: Table, column: str, is_literal: bool) -> None:
    """Undoes what exports do to a name: padding, quotes, decomposed accents, no-break spaces."""
    cells, names = table.rows[column], {}
    for cell in cells.unique():
        name = cell.strip()
        if "\n" in name:
            table.refuse(cells == cell, column, "spans lines: check its quotes")
        if is_literal and name.startswith('"') and name.count('"') == 1:
            table.refuse(cells == cell, column, "opens a quote that its line does not close")
        # pandas finds a quote behind spaces, but not behind other padding.
        if (is_literal or cell[:1].isspace()) and (quoted := QUOTED.fullmatch(name)):
            name = quoted[1].replace('""', '"').strip()
        if not name:
            table.refuse(cells == cell, column, "is empty")
        names[cell] = unicodedata.normalize("NFC", name).replace("\xa0", " ")
    table.rows[column] = cells.map(names)
