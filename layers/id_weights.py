"""Layers that learn a weight for each id of a list."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel import schema
from layermodel.core import DataType, Net
from layermodel.layers._common import expect_limit, filled, step
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.model.id_lists import describe, id_leaves, metadata_of
from layermodel.schema import Struct


class PositionWeighted(ModelLayer):
    """One learned weight per position in a list. Returns a Struct with `position_weights`, one per item.

    The `categorical_limit` of the lengths, or else of the ids, is the longest list allowed. To pool with the
    weights, pass `schema.Map(ids, weights, lengths_blob=lengths)` to `SparseLookup` with the reducer
    `PositionWeighted`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.List,
        weight_optim: OptimizerLike | None = None,
        name: str = "position_weights",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not isinstance(input_record, schema.List):
            raise self.error(f"it takes a List, but got {describe(input_record)}.")
        lengths, items, *_ = input_record.all_scalars()
        has_own_limit = metadata_of(lengths).categorical_limit or not metadata_of(items).categorical_limit
        self.shape = expect_limit(self, lengths if has_own_limit else items)
        self.pos_w = self.create_param("pos_w", [self.shape], filled(1), weight_optim)
        self.output_schema = Struct(("position_weights", self.float_output(name="pos_w_gather")))

    def add_ops(self, net: Net) -> None:
        positions = step(net, "ItemPositions", *self.input_record.field_blobs()[:2], limit=self.shape)
        net.Gather([self.pos_w, positions], self.output_schema.position_weights())


class BucketWeighted(ModelLayer):
    """One learned weight per bucket of an id's score. Returns a Struct with `bucket_weights`, one per id.

    The bucket is the number of `bucket_boundaries` below the score. Without boundaries it is the score's
    whole part, which must be less than `max_score`, or than the ids' limit. `hash_buckets` hashes the bucket
    into that range first.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.List,
        max_score: int = 0,
        bucket_boundaries: Sequence[float] | None = None,
        hash_buckets: bool = True,
        weight_optim: OptimizerLike | None = None,
        name: str = "bucket_weighted",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        leaves = id_leaves(input_record)
        if leaves.scores is None:
            raise self.error(f"it takes a Map from ids to scores, but got {describe(input_record)}.")
        self.scores, self.hash_buckets = leaves.scores, hash_buckets
        self.boundaries = None if bucket_boundaries is None else np.asarray(bucket_boundaries, np.float32)
        if self.boundaries is not None:
            self.shape = len(self.boundaries) + 1
        else:
            self.shape = self.expect_positive("max_score", max_score or expect_limit(self, leaves.ids))
        self.bucket_w = self.create_param("bucket_w", [self.shape], filled(1), weight_optim)
        self.output_schema = Struct(("bucket_weights", self.float_output(name="bucket_w_gather")))

    def add_ops(self, net: Net) -> None:
        if self.boundaries is None:
            buckets = step(net, "Cast", self.scores(), to=DataType.INT32)
        else:
            buckets = step(net, "Bucketize", self.scores(), boundaries=self.boundaries)
        if self.hash_buckets:
            buckets = step(net, "IndexHash", buckets, seed=0, modulo=self.shape)
        net.Gather([self.bucket_w, buckets], self.output_schema.bucket_weights())
