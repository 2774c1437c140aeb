"""Layers that scale, bucket and spread out raw numbers. NaN is a missing value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.core import BlobReference, Net
from layermodel.graph import Array
from layermodel.layers.features.categories import id_output
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim
from layermodel.schema import Field, Scalar


def _frozen(layer: ModelLayer, name: str, array: Array) -> BlobReference:
    if not np.isfinite(array).all():
        raise layer.error(f"its {name} must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return layer.create_param(name, array.shape, array, NoOptim)


def _inverse(widths: Array) -> Array:
    """0 for a width of 0, or one so small that float32 could not hold its inverse."""
    return np.divide(1, widths, np.zeros(widths.shape), where=~(np.abs(widths) < 1e-30))


class StandardizeNumbers(ModelLayer):
    """N float32 columns as one [N] vector of (x - mean) / deviation.

    With `log` (one flag, or one per column) x is first replaced by sign(x) ln(1 + |x|), and the statistics
    are those of the result. A missing value gives 0, and so does a column whose deviation is 0.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        mean: ArrayLike,
        deviation: ArrayLike,
        log: bool | Sequence[bool] = False,
        name: str = "standardize_numbers",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        count = len(input_record.all_scalars())
        if not count or any(map(self.expect_scalar, input_record.all_scalars())):
            raise self.error("it takes columns that hold one number per row.")
        if any(np.size(given) not in (1, count) for given in (mean, deviation, log)):
            raise self.error(
                f"mean, deviation and log each need one value, or one for each of {count} columns."
            )
        means, deviations, logs = (np.full(count, given, float) for given in (mean, deviation, log))
        self.statistics = [_frozen(self, "mean", means), _frozen(self, "scale", _inverse(deviations))]
        self.log = logs.astype(int)
        self.output_schema = self.float_output(count)

    def add_ops(self, net: Net) -> None:
        net.Standardize(
            [*self.statistics, *self.input_record.field_blobs()], self.output_schema(), log=self.log
        )


class BucketIds(ModelLayer):
    """The count of `boundaries` strictly below a number, as an id. A missing value has the id after those."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        boundaries: Sequence[float],
        name: str = "bucket_ids",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape, edges = self.expect_scalar(input_record), np.array(boundaries, float)
        if edges.ndim != 1 or (np.diff(edges) < 0).any():
            raise self.error(f"the boundaries {boundaries} must be a list in ascending order.")
        self.boundaries = _frozen(self, "boundaries", edges)
        self.output_schema = id_output(self, len(edges) + 2, (np.int64, shape))

    def add_ops(self, net: Net) -> None:
        net.NumberBuckets([self.input_record(), self.boundaries], self.output_schema())


class PiecewiseLinear(ModelLayer):
    """[N] -> [N, P]: how far each number has come through each of its P pieces, from 0 to 1, less `centres`.

    `edges` is [N, P + 1] and ascends along each row. A piece without width gives 0.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        edges: ArrayLike,
        centres: ArrayLike = 0.0,
        name: str = "piecewise_linear",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        count, points = self.expect_vector(input_record), np.array(edges, float)
        if points.ndim != 2 or len(points) != count or points.shape[1] < 2 or (np.diff(points) < 0).any():
            raise self.error(f"edges must be {count} ascending rows of 2 or more, not {list(points.shape)}.")
        slopes = _inverse(np.diff(points))
        arrays = {
            "starts": points[:, :-1],
            "slopes": slopes,
            "centres": np.full(slopes.shape, centres, float),
        }
        self.pieces = [_frozen(self, role, array) for role, array in arrays.items()]
        self.output_schema = self.float_output(*slopes.shape)

    def add_ops(self, net: Net) -> None:
        net.PiecewiseCode([self.input_record(), *self.pieces], self.output_schema())
