"""One reader per format. Each has a name and columns, and streams chunks."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from layermodel.data.chunks import Chunk
from layermodel.data.limits import MAX_COLUMNS
from layermodel.errors import DataError


class Reader(Protocol):
    name: str
    columns: list[str]

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """The rows in order, with at least these of its columns."""


def rows_per_chunk(columns: int) -> int:
    return min(1 << 17, (1 << 23) // max(columns, 1))


def check_columns(source: str, columns: Sequence[str]) -> None:
    if len(columns) > MAX_COLUMNS:
        raise DataError(
            f"{source} has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Join related ones into a vector or a list."
        )
    first: dict[str, int] = {}
    for position, name in enumerate(columns, 1):
        if first.setdefault(name, position) != position:
            raise DataError(
                f"{source}: columns {first[name]} and {position} are both named {name!r}. Rename one."
            )
