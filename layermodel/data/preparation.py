"""`prepare`: parse once, infer types, hold rows out, fit the features, encode."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Self

import numpy as np

from layermodel.data.background import Spread, ahead
from layermodel.data.chunks import Chunk, Numbered
from layermodel.data.datasets import Block, Dataset
from layermodel.data.encoding import Encoder
from layermodel.data.features import Features
from layermodel.data.inference import FeatureInference, Overrides, options_of
from layermodel.data.names import folded, listed, match_columns
from layermodel.data.shelf import Spool, return_free_memory
from layermodel.data.sources import Source, combined, open_source
from layermodel.data.specs import DataSpec
from layermodel.data.splitting import ValidationSplit, uniform
from layermodel.data.statistics import fit_features
from layermodel.data.targets import LabelInference, read_label, read_targets, target_columns
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array

Progress = Callable[[str, int], None]
Selection = Callable[[Numbered], Numbered]

SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 1 << 22


class Prepared:
    """Fitted features with encoded training and validation rows. Closing it removes its temporary files."""

    train: Dataset

    def __init__(
        self, features: Features, whole_groups: bool, notes: list[str], progress: Progress, spread: Spread
    ) -> None:
        self.features, self.spec, self.notes = features, features.spec, notes
        self.valid: Dataset | None = None
        self._whole_groups, self._progress, self._spread = whole_groups, progress, spread
        self._datasets: list[Dataset] = []
        self._encoders: dict[bool, Encoder] = {}
        self._sample: list[Chunk] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close every data set that was encoded here."""
        for dataset in self._datasets:
            dataset.close()

    @property
    def fingerprint(self) -> str:
        """Changes with the types or with the encoded training and validation rows."""
        checksums = [dataset.checksum for dataset in (self.train, self.valid) if dataset is not None]
        return hashlib.sha256(json.dumps([self.spec.to_json(), checksums]).encode()).hexdigest()

    def encode(self, source: Any) -> Dataset:
        """More rows, such as a test set, encoded as the validation rows are."""
        return self._read(open_source(source, trained=self.spec), sampled=False)

    def valid_sample(self, rows: int) -> Any:
        """Up to 20,000 raw validation rows, or training rows if there are none, as an Arrow table."""
        table = combined(self._sample, self._sample[0].table.column_names)
        return table.take(np.sort(np.argsort(uniform(np.arange(len(table)), 0, 3))[:rows]))

    def _read(self, source: Source, sampled: bool) -> Dataset:
        needed = [*(feature.name for feature in self.spec.served), *target_columns(self.spec)]
        with closing(Spool()) as spool:
            for chunk in source.chunks(needed, self._spread):
                spool.add(chunk)
            return self._encoded(spool, lambda item: item, spool.rows, training=False, sampled=sampled)

    def _encoded(self, spool: Spool, select: Selection, rows: int, training: bool, sampled: bool) -> Dataset:
        """About `rows` rows that `select` picks from the spool. If `sampled`, some are also kept raw."""
        reads_more = training and any(feature.serving_value is not None for feature in self.spec.features)
        if reads_more not in self._encoders:
            self._encoders[reads_more] = Encoder(self.features, reads_more)

        def encode(item: Numbered) -> tuple[dict[str, Array], tuple[Any, ...] | None] | None:
            chunk, positions = select(item)
            if not len(chunk):
                return None
            targets = {
                name: x for name, x in read_targets(chunk, self.spec)._asdict().items() if x is not None
            }
            arrays = self._encoders[reads_more](chunk) | targets | {"row": positions}
            if not sampled:
                return arrays, None
            share = min(SAMPLE_ROWS, _SAMPLE_CELLS // chunk.table.num_columns) / rows
            return arrays, tuple(vars(chunk.filter(uniform(positions, 0, 4) < share).compacted()).values())

        dataset = Dataset(self.features.rows, rows, training, self._whole_groups)
        self._datasets.append(dataset)
        for arrays, sample in filter(None, self._spread(encode, spool)):
            dataset.add(Block(arrays))
            self._sample += [Chunk(*sample)] if sample else []
            self._progress("encoding", sum(map(len, self._datasets)))
        return dataset


def prepare(
    source: Any,
    *,
    valid: Any = None,
    label: str | Sequence[str] | None = None,
    task: str | Mapping[str, str] | None = None,
    positive: Any = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    features: Overrides | None = None,
    valid_share: float = 0.1,
    whole_groups: bool = False,
    negative_rate: float = 1.0,
    seed: int = 0,
    max_vocabulary: int = 1 << 19,
    like: DataSpec | None = None,
    progress: Progress | None = None,
    spread: Spread = ahead,
) -> Prepared:
    """Turn raw rows into fitted features and encoded batches. The same input gives the same bits.

    `source` and `valid` are anything that `open_source` takes. Without `valid`, `valid_share` of the rows
    are held out: the latest under `time`, else whole groups, else random rows. Statistics come from the
    other rows only. `task` and `positive` may be mappings by label. `features` and `categorical` override
    inferred types, and `like` keeps those of an earlier model. `negative_rate` is the share of negative
    training rows to keep. A column with more than `max_vocabulary` different values is hashed.
    `spread` maps the work on each chunk over threads or processes.
    """
    source, report = open_source(source), progress or (lambda stage, rows: None)
    weight, group, time = (name and source.find(name) for name in (weight, group or source.group, time))
    _check_settings(valid_share, negative_rate, max_vocabulary, whole_groups and group is None)
    labels = _label_inferences(source, label, task, positive, group is not None)
    roles = [*(label.column for label in labels), *filter(None, (weight, group, time))]
    dropped = [source.find(name) for name in _names(drop)]
    overrides = _overrides(
        source, like, [*dropped, *roles[: len(labels)]], _names(categorical), features or {}
    )
    inference = FeatureInference(source, [*roles, *dropped], overrides)
    if valid is not None:  # opened now, so that a wrong path is reported before any long read
        shape = DataSpec((), tuple(label.placeholder for label in labels), columns=source.own_columns)
        valid = open_source(valid, trained=shape)
        match_columns([name for name in roles if name != time], valid.columns, valid.name)
    with closing(Spool()) as spool, ExitStack() as unless_done:
        for chunk in map(Chunk.coded, source.chunks([*inference.columns, *roles], spread)):
            for observer in labels:
                observer.add(chunk)
            inference.add(chunk)
            spool.add(chunk)
            report("reading", spool.rows)
        if not spool.rows:
            raise DataError(f"{source.name} has no rows.")
        label_specs = tuple(label.label() for label in labels)
        spec = DataSpec(inference.features(), label_specs, weight, group, time, source.own_columns)
        if negative_rate < 1 and (not spec.labels or spec.labels[0].kind != "binary"):
            raise ModelError(
                "Negatives can be down-sampled only with a binary label. Leave negative_rate at 1."
            )
        split = ValidationSplit(spool, spec, valid_share, seed) if valid is None and valid_share else None

        def select(item: Numbered, held_out: bool = False, rate: float = 1.0) -> Numbered:
            chunk, positions = item
            keep = split.held_out(chunk, positions) == held_out if split else np.ones(len(chunk), bool)
            if rate < 1:
                keep &= (read_label(chunk, spec.labels[0]) == 1) | (uniform(positions, seed, 5) < rate)
            return chunk.filter(keep), positions[keep]

        held = max(round(spool.rows * valid_share), 1) if split else 0
        rows = max(spool.rows - held, 1)
        fitted = fit_features(spec, _reported(spool, report), select, rows, max_vocabulary, spread)
        return_free_memory()
        prepared = unless_done.enter_context(Prepared(fitted, whole_groups, inference.notes, report, spread))
        if valid is not None:
            prepared.valid = prepared._read(valid, sampled=True)
            if not prepared.valid:
                raise DataError(f"{valid.name} has no rows.")
        elif split:
            prepared.valid = prepared._encoded(spool, partial(select, held_out=True), held, False, True)
        training = partial(select, rate=negative_rate)
        prepared.train = prepared._encoded(spool, training, rows, True, prepared.valid is None)
        prepared._encoders.clear()  # each holds copies of the vocabularies
        unless_done.pop_all()
    return_free_memory()
    return prepared


def _reported(chunks: Iterable[Numbered], report: Progress) -> Iterator[Numbered]:
    for chunk, positions in chunks:
        yield chunk, positions
        report("counting", int(positions[-1]) + 1)


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _check_settings(valid_share: float, negative_rate: float, max_vocabulary: int, lacks_group: bool) -> None:
    if not 0 <= valid_share < 1:
        raise ModelError(f"valid_share is {valid_share}. Use a number from 0 up to, but not including, 1.")
    if not 0 < negative_rate <= 1:
        raise ModelError(f"negative_rate is {negative_rate}. Use a number above 0 and at most 1.")
    if max_vocabulary < 1:
        raise ModelError(f"max_vocabulary is {max_vocabulary}. Use 1 or more.")
    if lacks_group:
        raise ModelError("Keeping groups whole needs a group column. Name it with --group.")


def _label_inferences(
    source: Source, label: Any, task: Any, positive: Any, has_groups: bool
) -> list[LabelInference]:
    if label is None and source.label is None:
        raise DataError(
            f"Name the label with --label. {source.name} has the columns {listed(source.columns)}."
        )
    columns = list(dict.fromkeys(map(source.find, _names(str(source.label) if label is None else label))))

    def for_each(setting: Any) -> list[Any]:
        if not isinstance(setting, Mapping):
            return [setting] * len(columns)
        by_column = dict(zip(match_columns(setting, columns, "The list of labels"), setting.values()))
        return [by_column.get(column) for column in columns]

    return [LabelInference(*given, has_groups) for given in zip(columns, for_each(task), for_each(positive))]


def _overrides(
    source: Source,
    like: DataSpec | None,
    barred: Sequence[str],
    categorical: Sequence[str],
    features: Overrides,
) -> Overrides:
    """`barred` are the dropped columns and the labels."""
    usable = set(map(folded, source.columns)) - set(map(folded, barred))
    earlier = [
        f for f in (like.features if like else ()) if usable >= set(map(folded, f.columns or [f.name]))
    ]
    given: dict[str, Any] = dict.fromkeys(categorical, "category") | dict(features)
    if clash := set(map(folded, given)) & set(map(folded, barred)):
        name = next(name for name in barred if folded(name) in clash)
        raise ModelError(f"Column {name!r} is a label or is dropped, so it cannot also be a feature.")
    named = set(map(folded, given))
    return {
        feature.name: options_of(feature) for feature in earlier if folded(feature.name) not in named
    } | given
