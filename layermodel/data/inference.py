"""Feature specs from what the columns hold and from what the user has said about them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from layermodel.data.chunks import Chunk
from layermodel.data.names import listed, match_columns, natural_order
from layermodel.data.profiles import ColumnProfile, ValueProfile
from layermodel.data.rows import value_converter
from layermodel.data.sources import Source
from layermodel.data.specs import LIST_KINDS, OPTIONS, FeatureSpec
from layermodel.data.values import BadValue
from layermodel.errors import DataError, ModelError, did_you_mean

Overrides = Mapping[str, str | Mapping[str, Any]]

SEQUENCE_LENGTH = 50
_ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "guid", "sku", "zip", "zipcode", "postcode"})
_ENTITY = re.compile(r"(user|item|product|movie|customer)(id)?|(ad|query|doc|session|campaign|store|shop)id")
_INDEX = re.compile(r"unnamed[_: ]+[0-9]+", re.IGNORECASE)
_QUANTITY = re.compile(
    r"-?[$€£¥] ?[0-9.,]+|-?[0-9.,]+( ?[%$€£¥]| \w{1,4})|[0-9]+[./ ]\w+[./ ][0-9]+( [0-9:]+)?"
)
_ALL_OPTIONS = {"kind"}.union(*OPTIONS.values())


def is_id_name(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)] or [""]
    return bool({words[0], words[-1]} & _ID_WORDS or words[-1] == "code" or _ENTITY.fullmatch("".join(words)))


def options_of(feature: FeatureSpec) -> dict[str, Any]:
    """A fitted feature's type, as an override that gives it again."""
    options = {name: value for name, value in asdict(feature).items() if name in OPTIONS[feature.kind]}
    if feature.kind == "bucketed":
        del options["buckets"]
    return {"kind": feature.kind} | {
        name: value for name, value in options.items() if value not in (None, ())
    }


class FeatureInference:
    """Shown every chunk of the training rows, it decides each column's type."""

    def __init__(self, source: Source, excluded: Sequence[str], overrides: Overrides) -> None:
        self._source = source
        self._given: dict[str, dict[str, Any]] = {}
        self._crosses: list[FeatureSpec] = []
        for name, override in overrides.items():
            options = _checked(str(name), override)
            if options.get("kind") == "cross":
                cross = FeatureSpec(str(name), **options)
                self._crosses.append(replace(cross, columns=tuple(map(source.find, cross.columns))))
            else:
                self._given.setdefault(source.find(name), {}).update(options)
        self.columns = [name for name in source.columns if name not in excluded or name in self._given]
        self._profiles = {name: _profile(self._given.get(name, {})) for name in self.columns}
        self.notes: list[str] = []

    def add(self, chunk: Chunk) -> None:
        for profile, column in zip(self._profiles.values(), chunk.columns(self.columns)):
            profile.add(column)

    def features(self) -> tuple[FeatureSpec, ...]:
        """In the order of their names, so that a file's column order makes no difference."""
        found = {name: feature for name in self.columns if (feature := self._feature(name))}
        if not any(feature.serving_value is None for feature in found.values()):
            raise DataError(f"{self._source.name} has no column left to use as a feature.")
        for cross in self._crosses:
            _check_cross(cross, found)
        features = [*_with_shared_tables(found), *self._crosses]
        return tuple(sorted(features, key=lambda feature: natural_order(feature.name)))

    def _feature(self, name: str) -> FeatureSpec | None:
        profile, given = self._profiles[name], self._given.get(name)
        if given is None and (profile.values.is_empty or _INDEX.fullmatch(name)):
            if not (profile.values.is_empty and _INDEX.fullmatch(name)):
                why = "values" if profile.values.is_empty else "name"
                self.notes.append(f"Column {name!r} is not used, because it has no {why}.")
            return None
        given = dict(given or {})
        kind = given.get("kind") or self._kind(name, profile, given)
        if wrong := set(given) - {"kind", *OPTIONS[kind]}:
            raise ModelError(
                f"Feature {name!r} is a {kind}, which has no {min(wrong)}. It takes {listed(OPTIONS[kind])}."
            )
        inferred: dict[str, Any] = {"separator": profile.separator}
        if kind in ("category", *LIST_KINDS):
            inferred["dtype"] = profile.values.key_dtype
        if kind == "sequence":
            inferred["max_length"] = SEQUENCE_LENGTH
        if kind == "vector":
            inferred["width"] = max(profile.lengths, default=1)
        given["kind"] = kind
        feature = FeatureSpec(name, **inferred | given)
        if feature.dtype == "float32" and feature.is_hashed:
            raise ModelError(f"Feature {name!r} holds fractions, which cannot be hashed. Make it bucketed.")
        if feature.serving_value is not None:
            try:
                value_converter(feature)(feature.serving_value)
            except BadValue as problem:
                raise ModelError(
                    f"Feature {name!r}: serving_value {feature.serving_value!r} {problem}."
                ) from None
        return feature

    def _kind(self, name: str, profile: ColumnProfile, given: Mapping[str, Any]) -> str:
        values = profile.values
        if profile.is_list:
            is_vector = "width" in given or (values.fractional and values.numbers > values.words)
            return "weighted_list" if profile.is_weighted else "vector" if is_vector else "list"
        if "boundaries" in given:
            return "bucketed"
        if given.keys() & {"dtype", "table", "buckets"} or name in self._source.categorical:
            return "category"
        if values.has_stray_words:
            raise DataError(
                f"{values.first_word} The column holds {values.numbers:,} numbers. "
                "If they are categories, pass it to --categorical; if the word marks a gap, "
                "list it under the feature's `missing`."
            )
        if values.numbers > values.words > 0:
            self.notes.append(f"Column {name!r} mixes numbers and words, so it is read as a category.")
        elif values.distinct_words > 20 and _QUANTITY.fullmatch(values.a_word):
            self.notes.append(
                f"Column {name!r} holds values such as {values.a_word!r}, so it is read as a category. "
                "To have numbers, remove units, and write dates as 2024-01-31."
            )
        return "category" if values.words or _holds_ids(name, values) else "number"


def _holds_ids(name: str, values: ValueProfile) -> bool:
    return not values.fractional and (
        values.zero_padded or values.largest_integer >= 2**53 or is_id_name(name)
    )


def _checked(name: str, override: Any) -> dict[str, Any]:
    if not isinstance(override, str | Mapping):
        raise ModelError(f"Feature {name!r} is set to {override!r}. Give a kind, or a table of options.")
    options: dict[str, Any] = {"kind": override} if isinstance(override, str) else dict(override)
    kind = options.get("kind")
    if kind is not None and (not isinstance(kind, str) or kind not in OPTIONS):
        advice = did_you_mean(str(kind), OPTIONS)
        raise ModelError(
            f"Feature {name!r} has the kind {kind!r}.{advice} The kinds are {', '.join(OPTIONS)}."
        )
    allowed = {"kind", *OPTIONS[kind]} if kind else _ALL_OPTIONS
    for option in options.keys() - allowed:
        advice = did_you_mean(str(option), allowed) or f" It takes: {', '.join(sorted(allowed))}."
        raise ModelError(f"Feature {name!r} has no option {option!r}.{advice}")
    settings = {option: value for option, value in options.items() if option != "kind"}
    FeatureSpec(name, kind or "category", **settings)  # checks the values before any row is read
    return options


def _profile(given: Mapping[str, Any]) -> ColumnProfile:
    as_lists = given["kind"] in ("vector", *LIST_KINDS) if "kind" in given else "separator" in given or None
    profile = ColumnProfile(as_lists, given.get("separator"), given.get("missing", ()))
    profile.is_weighted = given["kind"] == "weighted_list" if "kind" in given else None
    return profile


def _check_cross(cross: FeatureSpec, features: Mapping[str, FeatureSpec]) -> None:
    if cross.name in features or len(cross.columns) < 2:
        raise ModelError(f"The cross {cross.name!r} needs a name of its own, and two or more `columns`.")
    for name in match_columns(cross.columns, list(features), f"The model that crosses {cross.name!r}"):
        feature = features[name]
        if feature.kind != "bucketed" and (feature.kind != "category" or feature.dtype == "float32"):
            raise ModelError(
                f"The cross {cross.name!r} takes categories and bucketed numbers, but {name!r} is a "
                f"{feature.kind} of {feature.dtype}. Make it a category of text or ids, or bucketed."
            )


def _with_shared_tables(features: Mapping[str, FeatureSpec]) -> list[FeatureSpec]:
    """Features that share a table get one type of key, one minimum count and one bucket count."""
    tables: dict[str, list[FeatureSpec]] = {}
    for feature in features.values():
        tables.setdefault(feature.table_name, []).append(feature)
    agreed = []
    for table, members in tables.items():
        if len(members) == 1:
            agreed += members
            continue
        if odd := [member for member in members if member.kind not in ("category", *LIST_KINDS)]:
            raise ModelError(
                f"Table {table!r} is shared, but {odd[0].name!r} is a {odd[0].kind}. Make it a category."
            )
        shared: dict[str, Any] = {} if len({member.dtype for member in members}) == 1 else {"dtype": "string"}
        for option in ("min_count", "buckets"):
            given = {getattr(member, option) for member in members} - {None}
            if len(given) > 1:
                raise ModelError(
                    f"The features of table {table!r} must agree on {option}, but have {sorted(given)}."
                )
            shared[option] = min(given, default=None)
        agreed += [replace(member, **shared) for member in members]
    return agreed
