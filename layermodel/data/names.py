"""Column names: how they are matched, ordered, and spelt as schema fields."""

import re
from collections.abc import Iterable, Sequence

from layermodel.errors import DataError, did_you_mean

_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "/": "%2F"})
_RESERVED = {"lengths": "%6Cengths", "targets": "%74argets"}


def field_name(column: str) -> str:
    """A name that neither a schema path nor a blob scope can misread."""
    return _RESERVED.get(column) or column.translate(_ESCAPES)


def folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def natural_order(name: str) -> tuple[list[str], str]:
    """A sort key that puts c2 before c10, whatever the letter case."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", folded(name))], name


def match_columns(wanted: Iterable[str], present: Sequence[str], source: str) -> list[str]:
    """The present column for each wanted one: the same name, or else one that differs in case or spacing."""
    wanted, exact = list(wanted), set(present)
    if exact.issuperset(wanted):
        return wanted
    taken = set(wanted)
    similar: dict[str, list[str]] = {}
    for name in present:
        if name not in taken:
            similar.setdefault(folded(name), []).append(name)
    found = []
    for name in wanted:
        options = [name] if name in exact else similar.get(folded(name), [])
        if len(options) > 1:
            raise DataError(f"{source}: {name!r} could be any of the columns {options}. Use the exact name.")
        if not options:
            advice = did_you_mean(name, [other for other in present if other not in taken])
            raise DataError(f"{source} has no column {name!r}.{advice} Its columns are {listed(present)}.")
        found.append(options[0])
    return found


def listed(items: Sequence[object], most: int = 12) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(shown, items[:most])) + more or "none"


def shown(value: object) -> str:
    """A value for a message, cut short if it is long."""
    text = re.sub(r"\n\s*", " ", repr(value))
    return text if len(text) <= 60 else f"{text[:57]}..."
