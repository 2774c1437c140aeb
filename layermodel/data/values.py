"""What one raw value means as a number, an id, a category or a list.

These rules are the only ones: whole columns take a faster path only for values that are plainly written.
"""

import math
import re
import sys
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np

from layermodel.data.limits import MAX_LIST

MISSING_ID = -(1 << 63)
UNKNOWN_ID = MISSING_ID + 1  # stands for text in a column of integer ids, and is in no vocabulary
FLOAT32_MAX = float(np.finfo(np.float32).max)

# "NA", "None" and "?" can be real categories, so they are gaps only among numbers.
MISSING_TEXT = frozenset({"", "n/a", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"})
MISSING_NUMBER = frozenset({text.lower() for text in MISSING_TEXT} | {"na", "none", "?", "-", "nat"})

PLAIN_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
PLAIN_ID = r"-?[0-9]{1,18}"
POINT_GROUPS = r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?"
is_plain = re.compile(PLAIN_NUMBER).fullmatch
_point_groups = re.compile(POINT_GROUPS).fullmatch
_comma_groups = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?").fullmatch
_space_groups = re.compile("[+-]?[1-9][0-9]{0,2}([ \u00a0\u202f'][0-9]{3})+([.,][0-9]+)?").fullmatch
_decimal_comma = re.compile(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?").fullmatch
_iso_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}").match
_WORDS = {"true": "1", "false": "0", "inf": "inf", "-inf": "-inf", "infinity": "inf", "-infinity": "-inf"}
# Such text is no number unless it is a plain one or, in lower case, one of these words.
ALPHANUMERIC, NUMBER_WORDS = "[0-9A-Za-z_]+", sorted({*_WORDS, *MISSING_NUMBER})


class BadValue(ValueError):
    """Completes the sentence "The value ...". Callers add where it stands."""


class NotANumber(BadValue):
    def __init__(self) -> None:
        super().__init__("is not a number. Correct it, or leave it empty")


class AmbiguousNumber(BadValue):
    def __init__(self) -> None:
        super().__init__("may have a decimal comma or a thousands comma. Set --decimal to ',' or '.'")


def is_missing(value: Any) -> bool:
    """None, NaN, and the gaps of pandas and NumPy."""
    if value is None or isinstance(value, float | np.floating | np.datetime64):
        return value is None or bool(value != value)
    pandas = sys.modules.get("pandas")
    return pandas is not None and (
        value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None)
    )


def decimal_mark(text: str) -> str | None:
    """The decimal mark of a file that holds this text, if the text settles it."""
    if is_plain(text):
        return "." if "." in text and not _point_groups(text) else None
    if _comma_groups(text):
        return None if _decimal_comma(text) else "."
    if "," in text:
        return "," if _decimal_comma(text) or _point_groups(text) or _space_groups(text) else None
    return "," if text.count(".") == 2 and _point_groups(text) else None  # three points make an IP address


def plain_number(text: str, decimal: str | None) -> str:
    """The number as Python writes it. `decimal` is the file's decimal mark, if that is known."""
    if is_plain(text) and not (decimal == "," and _point_groups(text)):
        return text
    text = text.replace("\u2212", "-")
    if _space_groups(text):
        return re.sub("[ \u00a0\u202f']", "", text).replace(",", ".")
    if _comma_groups(text) and _decimal_comma(text) and decimal is None:
        raise AmbiguousNumber
    if decimal != "." and (_decimal_comma(text) or (_point_groups(text) and (decimal or not is_plain(text)))):
        return text.replace(".", "").replace(",", ".")
    if _comma_groups(text) or is_plain(text):
        return text.replace(",", "")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _iso_date(text):
        try:
            return repr(_seconds(datetime.fromisoformat(text)))
        except ValueError:
            pass
    raise NotANumber


def to_number(value: Any, decimal: str | None = None, missing: Collection[str] = ()) -> float:
    """NaN if missing. A date is its seconds since 1970, in UTC unless it names a zone."""
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in MISSING_NUMBER or text in missing:
            return math.nan
        number = float(plain_number(text, decimal))
    elif is_missing(value):
        return math.nan
    elif isinstance(value, date | np.datetime64):
        return _seconds(value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value)
    elif isinstance(value, timedelta):
        return value.total_seconds()
    elif isinstance(value, int | float | Decimal | np.number | np.bool_):
        number = math.inf if isinstance(value, int) and abs(value) > FLOAT32_MAX else float(value)
    else:
        raise NotANumber
    if abs(number) > FLOAT32_MAX:
        raise BadValue("is infinite or too large for float32. Correct it, or leave it empty")
    return number


def to_id(value: Any, decimal: str | None = None, missing: Collection[str] = ()) -> int:
    """An exact int64. Other text, and an integer that is too large, is an id that no model knows."""
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in MISSING_NUMBER or text in missing:
            return MISSING_ID
        try:
            value = Decimal(plain_number(text, decimal))
        except (NotANumber, ArithmeticError):
            return UNKNOWN_ID
    if is_missing(value):
        return MISSING_ID
    if isinstance(value, float | np.floating):
        check_exact(value)
    elif not isinstance(value, int | Decimal | np.integer | np.bool_):
        raise BadValue("is not an integer id")
    if not MISSING_ID <= value < -MISSING_ID:
        return UNKNOWN_ID
    if value != int(value):
        raise BadValue("is not a whole number, but the column holds integer ids")
    return int(value)


def exact_below(dtype: Any) -> float:
    """From here on, neighbouring integers share one float."""
    return float(2 ** (np.finfo(dtype).nmant + 1))


def check_exact(value: Any) -> None:
    if abs(value) >= exact_below(type(value)):
        raise BadValue("is a float, which cannot hold an id this large exactly. Pass integers or text")


def to_text(value: Any, missing: Collection[str] = ()) -> str:
    """A category without its outer spaces and with composed accents; empty if missing."""
    if isinstance(value, str):
        text = value.strip()
        return "" if text in MISSING_TEXT or text in missing else normalize("NFC", text)
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        check_exact(value)
        return str(int(value))
    if isinstance(value, bytes):
        return to_text(value.decode(errors="backslashreplace"), missing)
    if isinstance(value, Collection):
        raise BadValue("holds several values, but the column takes one per row")
    return str(value)


def to_items(value: Any, separator: str | None) -> list[Any]:
    """A list's items. Text is split at the separator; `[a, b]` is a list whatever the separator is."""
    items: list[Any]
    if isinstance(value, str):
        text = to_text(value)
        if text[:1] + text[-1:] == "[]":
            parts = re.findall(r"""(?:"([^"]*)"|'([^']*)'|([^,\s][^,]*))""", text[1:-1])
            items = ["".join(part) for part in parts]
            items = items[0].split() if len(items) == 1 and parts[0][2] and separator == " " else items
        else:
            items = text.split(separator or "|")
        items = [item.strip() for item in items if item.strip()]
    elif isinstance(value, Mapping):
        items = [f"{key}:{weight}" for key, weight in value.items() if not is_missing(weight)]
    elif isinstance(value, list | tuple | np.ndarray):
        items = [f"{x[0]}:{x[1]}" if isinstance(x, list | tuple) and len(x) == 2 else x for x in value]
    elif isinstance(value, set | frozenset):
        items = sorted(value, key=str)
    else:
        items = [] if is_missing(value) else [value]
    if len(items) > MAX_LIST:
        raise BadValue(f"has {len(items):,} items, and the limit is {MAX_LIST:,}. Shorten the list")
    return items


def to_pair(item: Any) -> tuple[Any, Any]:
    """The key and weight of `key:weight`. A bare key weighs 1."""
    if isinstance(item, str) and ":" in item:
        key, _, weight = item.rpartition(":")
        return key, weight
    return item, "1"


def _seconds(moment: date) -> float:
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
