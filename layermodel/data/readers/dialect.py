"""How a delimited file is laid out, judged from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from layermodel.data import values
from layermodel.data.limits import MAX_LINE
from layermodel.data.names import folded
from layermodel.errors import DataError

_SEPARATORS = ",\t;|"
_SAMPLE_ROWS, _SAMPLE_CELLS, _TITLE_ROWS = 1000, 20_000, 20
_looks_numeric = re.compile(r"[-+\u2212]?[0-9.,\u00a0\u202f]*[0-9]\.?([eE][-+]?[0-9]+)?").fullmatch
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str | None
    header: list[str] | None
    width: int
    rows_before: int  # titles and the header
    lines_before: int
    ends_with_separator: bool


def records(text: str, separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _lines(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r".*\n", text))


def find_dialect(
    source: str,
    head: str,
    separator: str | None,
    header: bool | None,
    decimal: str | None,
    known: Sequence[str],
) -> Dialect:
    """`known` are the names that a header is expected to hold. Settings that are None are worked out."""
    if head.count("\0") > len(head) / 20:
        raise DataError(f"{source} is not UTF-8 text. Save it as UTF-8, or as Parquet.")
    sample = cache(partial(_sample, head))
    separator = separator or _separator(head, lambda candidate: sample(candidate)[0])
    rows, lines = sample(separator)
    if not any(map(any, rows)):
        raise DataError(f"{source} is empty.")
    width = _usual_width(rows)[0]
    at = None if header is False else _header_row(rows, width, header, known)
    if at is None:
        start, names = _first_data_row(rows, width), None
    else:
        start, names = at + 1, rows[at]
        while len(names) > width and not names[-1]:  # only the header ends with a separator
            names.pop()
        width = max(width, len(names))
    decimal = decimal or _decimal_mark([row for row in rows[start:] if len(row) == width], separator)
    trailing = not any(row[-1] for row in rows[start:] if row)
    return Dialect(separator, decimal, names, width, start, lines[start], trailing)


def _decimal_mark(rows: Rows, separator: str) -> str | None:
    marks = set()
    for cells in zip(*rows):
        column = [cell for cell in set(cells) if "." in cell or "," in cell]
        own = set(map(values.decimal_mark, column)) - {None}
        # Between commas, a quoted "1,5" is as likely a list, and says nothing about another column's 1.234.
        marks |= own or (
            {"."} if separator == "," and any("." in c and values.is_plain(c) for c in column) else set()
        )
    if separator == "," and "." in marks:
        return "."
    return marks.pop() if len(marks) == 1 else None


def _sample(head: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and how many lines come before each."""
    reader, rows, lines, cells = records(head, separator), [], [0], 0
    try:
        for row in islice(reader, _SAMPLE_ROWS):
            rows.append(list(map(str.strip, row)))
            lines.append(reader.line_num)
            cells += len(row)
            if cells > _SAMPLE_CELLS and len(rows) > 2 * _TITLE_ROWS:
                break
    except csv.Error:  # an unclosed quote, which reading the rows will report
        pass
    return rows, lines


def _usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. One cell alone may be a title."""
    widths = [len(row) for row in rows if any(row)]
    titles = next((i for i, width in enumerate(widths[:_TITLE_ROWS]) if width > 1), 0)
    counts = Counter(widths if 2 * widths[titles:].count(1) > len(widths[titles:]) else widths[titles:])
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(len(widths), 1)


def _separator(head: str, rows_by: Callable[[str], Rows]) -> str:
    """The one that gives the most rows one width, and then the most cells that are numbers."""
    scores: dict[str, tuple[float, float, int]] = {}
    for separator in _SEPARATORS + " ":
        if separator in head and (separator != " " or not scores):
            rows = rows_by(separator)
            width, share = _usual_width(rows)
            cells = [cell for row in rows[-50:] for cell in row]
            numeric = sum(map(bool, map(_looks_numeric, cells))) / max(len(cells), 1)
            if width > 1 and (separator != " " or (share > 0.9 and numeric > 0.3)):
                scores[separator] = (share, numeric, width)
    return max(scores, key=scores.__getitem__, default=",")


def _header_row(rows: Rows, width: int, required: bool | None, known: Sequence[str]) -> int | None:
    expected = set(map(folded, known))
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        named = sum(folded(cell) in expected for cell in row)
        if 2 * named > min(len(expected), max(len(row), width)) > 0:
            return at
    body = [row for row in rows if len(row) == width]
    used = sum(any(row[i] for row in body[len(body) // 2 :]) for i in range(width))
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        filled = sum(map(bool, row))
        # A header names every column in use, except perhaps an index. Titles have fewer cells.
        if filled and filled + (not row[0] and filled > 1) >= used:
            below = [other for other in rows[at + 1 :] if len(other) == len(row) and any(other)]
            return at if required or _names_columns(row, below) else None
        if len(row) == width and sum(map(bool, map(_looks_numeric, row))) > 1:
            break
    at = _first_data_row(rows, width)
    return (
        at
        if required or _names_columns(rows[at], [row for row in rows[at + 1 :] if len(row) == width])
        else None
    )


def _first_data_row(rows: Rows, width: int) -> int:
    """Past any title: a row of one cell, or of one word above a column of numbers."""
    over_numbers = _mostly_numbers([row[0] for row in rows if len(row) == width])
    for at, row in enumerate(rows):
        alone = not any(row[1:]) and (len(row) < width or (width > 2 and over_numbers and _is_word(row[0])))
        if any(row) and not (alone and _is_word(row[0])):
            return at
    return 0


def _is_word(cell: str) -> bool:
    return cell.lower() not in values.MISSING_NUMBER and not _looks_numeric(cell)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    numbers = len(list(filter(_looks_numeric, cells)))
    return 2 * numbers > len(cells) or (numbers > 0 and numbers > sum(map(_is_word, cells)))


def _names_columns(row: Sequence[str], below: Rows) -> bool:
    """Whether the row differs from those below it as a header would."""
    numbers = [cell for cell in row if _looks_numeric(cell)]
    over_numbers, repeated = [], 0
    for cell, column in zip(row, zip(*below)):
        if cell.lower() not in values.MISSING_NUMBER and _mostly_numbers(column):
            over_numbers.append(not _looks_numeric(cell))
        repeated += bool(cell) and cell in column
    counts_up = len(numbers) > 1 and all(map(str.isdigit, numbers))
    if counts_up and all(int(b) == int(a) + 1 for a, b in zip(numbers, numbers[1:])):
        # Columns named 0, 1, 2, as a data frame's are by default.
        return any(over_numbers) or (numbers[0] == "0" and len(numbers) == len(row) > 2)
    if over_numbers:
        return 2 * sum(over_numbers) >= len(over_numbers) + bool(repeated) and len(numbers) < len(row) / 2
    return not numbers and not repeated
