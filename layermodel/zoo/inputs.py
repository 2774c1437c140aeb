"""The features as an architecture sees them: embedded fields, plain numbers and a linear term."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layermodel import core
from layermodel.core.wire import array_to_tensor
from layermodel.data import Features
from layermodel.errors import ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.model import LayerModelHelper
from layermodel.schema import List, Scalar, Struct, Tuple
from layermodel.zoo.recipe import Recipe

_CLIP = 5.0  # standard deviations
_RARE = 4  # an id seen this often is swapped for the unknown one in half of its uses


@dataclass
class Embedded:
    """A vector for each feature. `fields` is [fields, dim] in the order of `names`; lists are averaged there.

    `lists` holds each list's vectors before averaging.
    """

    model: LayerModelHelper
    names: list[str]
    fields: Scalar
    lists: dict[str, List]

    def flat(self) -> Scalar:
        """All vectors side by side."""
        return flatten(self.model, self.fields)

    def select(self, names: Sequence[str]) -> Scalar:
        """The vectors of some features, side by side."""
        for name in names:
            if name not in self.names:
                advice = did_you_mean(name, self.names) or f" The features are: {', '.join(self.names)}."
                raise ModelError(f"{name!r} is no feature.{advice}")
        return join(self.model, *(self._pieces[self.names.index(name)] for name in names))

    @cached_property
    def _pieces(self) -> Any:
        return self.model.Split(self.flat(), num_splits=len(self.names))


class Inputs:
    """Adds the layers between the encoded features and an architecture.

    `counts` are the uses of each table row in the `rows` training rows.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        features: Features,
        encoded: Struct,
        counts: Array,
        rows: int,
        recipe: Recipe,
    ) -> None:
        self.model, self.features, self.encoded = model, features, encoded
        self.counts, self.rows, self.recipe = counts, rows, recipe
        self._never_dropped: list[range] = []
        self._lists = dict(zip(features.list_names, encoded.get("lists", ())))
        self._vectors = dict(zip(features.vector_names, encoded.get("vectors", ())))

    @cached_property
    def dense(self) -> Scalar | None:
        """The standardised numbers and the dense vectors, side by side; None if there are neither."""
        parts = list(self._vectors.values())
        if "numbers" in self.encoded:
            parts.insert(0, self.model.Clip(self.encoded.numbers, 1, min=-_CLIP, max=_CLIP))
        return join(self.model, *parts) if parts else None

    def never_drop(self, name: str) -> None:
        """Spare a feature's ids the swap for the unknown id. Call it before `embed` and `linear`."""
        self._never_dropped.append(self.features.row_range(name))

    def embed(
        self, dim: int, std: float = 0.05, numbers: bool = True, speed: float = 1, name: str = "embedding"
    ) -> Embedded:
        """A vector per feature. A number's is a piecewise-linear function of it, plus a row for its value.

        The table starts with the deviation `std`, and learns at `speed` times the recipe's rate.
        """
        model, features = self.model, self.features
        ids = self._ids if numbers else self._ids - Struct(("numbers", Scalar()))
        found = self._look_up(ids, dim, std, speed, name) if len(ids) else Struct()
        parts, names = [], []
        if "ids" in found:
            parts.append(found.ids)
            names += features.id_names
        if "numbers" in found:
            curves = model.FieldwiseFC(self._piecewise_code, dim, name=f"{name}_of_numbers")
            parts.append(model.Add([found.numbers, curves], 1))
            names += features.number_names
        lists = {
            name: List(found.lists[i], lengths_blob=record.lengths)
            for i, (name, record) in enumerate(self._lists.items())
        }
        singles = [self._pooled(key, record.items, mean=True) for key, record in lists.items()]
        singles += [model.FC(vector, dim, name=f"{name}_of_vector") for vector in self._vectors.values()]
        if singles:
            parts.append(model.Concat(Tuple(*singles), add_axis=1))
            names += [*lists, *self._vectors]
        return Embedded(model, names, join(model, *parts), lists)

    def linear(self, width: int, name: str = "wide") -> Scalar:
        """`width` sums of one weight per id and one piecewise-linear function per number. All start at 0."""
        model, zeros = self.model, ("ConstantFill", {"value": 0.0})
        found = self._look_up(self._ids, width, 0, 1, name) if len(self._ids) else Struct()
        terms = [
            model.ReduceSum(found[key], 1, axes=[1], keepdims=0) for key in ("ids", "numbers") if key in found
        ]
        terms += [self._pooled(key, found.lists[i], mean=False) for i, key in enumerate(self._lists)]
        dense = [flatten(model, self._piecewise_code)] if "numbers" in found else []
        if dense := [*dense, *self._vectors.values()]:
            terms.append(model.FCWithoutBias(join(model, *dense), width, zeros, name=f"{name}_of_numbers"))
        return total(model, *terms)

    def per_row(self, name: str, values: Array) -> core.BlobReference:
        """A constant with one number for each row of the tables."""
        tensor = array_to_tensor(values.astype(np.float32))
        blob: core.BlobReference = self.model.add_global_constant(
            name, initializer=lambda blob: core.CreateOperator("TensorFill", [], blob, value=tensor)
        )
        return blob

    def _look_up(self, ids: Struct, dim: int, std: float, speed: float, name: str) -> Any:
        optimizer = self.recipe.table_optimizer(speed)
        exact_values = [self.features.row_range(number) for number in self.features.number_names]
        return self.model.EmbeddingLookup(
            ids, self.features.rows, dim, std, exact_values, self._decay, weight_optim=optimizer, name=name
        )

    def _pooled(self, name: str, vectors: Scalar, mean: bool) -> Any:
        record = self._lists[name]
        if isinstance(record.items, Struct):
            vectors = self.model.Mul([vectors, self.model.ExpandDims(record.values, 1, dims=[1])], 1)
            mean = False
        return (self.model.LengthsMean if mean else self.model.LengthsSum)([vectors, record.lengths], 1)

    @cached_property
    def _piecewise_code(self) -> Any:
        return self.features.piecewise_code(self.model, self.encoded.numbers)

    @cached_property
    def _ids(self) -> Struct:
        """All ids. In training, rare ones often give way to the unknown id, which so learns to stand in."""
        features, chances = (
            self.features,
            self.recipe.id_dropout and self.per_row("id_dropout", self._chances),
        )

        def dropped(ids: Scalar, names: Sequence[str]) -> Any:
            unknown = [features.row_range(name).start for name in names]
            return self.model.IdDropout(ids, chances, unknown) if chances else ids

        fields = [("ids", "ids", features.id_names), ("numbers", "number_ids", features.number_names)]
        found = [(key, dropped(self.encoded[field], names)) for key, field, names in fields if names]
        lists = [
            dropped(record.keys if isinstance(record.items, Struct) else record.items, [name])
            for name, record in self._lists.items()
        ]
        return Struct(*found, *[("lists", Tuple(*lists))] * bool(lists))

    @cached_property
    def _chances(self) -> Array:
        chances = self.recipe.id_dropout + _RARE / (_RARE + self.counts)
        for rows in self._never_dropped:
            chances[rows.start : rows.stop] = 0
        return np.minimum(chances, 1) * bool(self.recipe.id_dropout)

    @cached_property
    def _decay(self) -> core.BlobReference | None:
        """Spread over a row's uses, so that every row meets the same penalty in an epoch."""
        if not self.recipe.embedding_decay:
            return None
        features, swapped = self.features, self.counts * self._chances
        uses = self.counts - swapped
        names = (*features.id_names, *features.number_names, *features.list_names)
        for rows in {features.row_range(name) for name in names}:
            uses[rows.start] += swapped[rows.start : rows.stop].sum()
        return self.per_row("embedding_decay", self.recipe.embedding_decay / np.maximum(uses, 1))


def join(model: LayerModelHelper, *parts: Scalar | None) -> Scalar:
    """The parts side by side, leaving out any that is None."""
    present = [part for part in parts if part is not None]
    joined: Scalar = present[0] if len(present) == 1 else model.Concat(Tuple(*present))
    return joined


def total(model: LayerModelHelper, *terms: Scalar) -> Scalar:
    """The sum of terms of one shape."""
    result: Scalar = terms[0] if len(terms) == 1 else model.Sum(list(terms), 1)
    return result


def flatten(model: LayerModelHelper, x: Scalar) -> Scalar:
    """One vector per row."""
    flat: Scalar = model.Flatten(x, 1)
    return flat
