"""Layers that turn ids into other ids."""

from typing import Any

import numpy as np

from layermodel import schema
from layermodel.core import Net
from layermodel.layers._common import expect_limit, step
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim
from layermodel.model.id_lists import describe, id_leaves, metadata_of
from layermodel.schema import Field, Metadata, Scalar, Struct


class SparseFeatureHash(ModelLayer):
    """Hash ids into 0 to `modulo` - 1. Takes a List, a Map or a Scalar of ids, and returns the same kind.

    `modulo` defaults to the ids' `desired_hash_size`, and then to their `categorical_limit`. With
    `use_hashing=False` the result is the id's non-negative remainder; `use_divide_mod` first divides the
    id by `divisor`, rounding towards zero.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        seed: int = 0,
        modulo: int | None = None,
        use_hashing: bool = True,
        use_divide_mod: bool = False,
        divisor: int | None = None,
        name: str = "sparse_feature_hash",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if use_hashing and use_divide_mod:
            raise self.error("use_divide_mod replaces hashing. Pass use_hashing=False with it.")
        if divisor is not None and not use_divide_mod:
            raise self.error(f"divisor={divisor} has no effect without use_divide_mod=True.")
        output = input_record.clone()
        if isinstance(output, Scalar) and output.field_type().base.kind in "iu":
            leaves = [output]
        else:
            found = id_leaves(output)
            leaves = [found.ids] if found.evicted is None else [found.ids, found.evicted]
        specs = metadata_of(leaves[0]).feature_specs
        if modulo is None:
            modulo = (specs and specs.desired_hash_size) or expect_limit(self, leaves[0])
        self.seed, self.modulo, self.use_hashing = seed, self.expect_positive("modulo", modulo), use_hashing
        self.divisor = None
        if use_divide_mod:
            value = np.array([self.expect_positive("divisor", divisor)], leaves[0].field_type().base)
            self.divisor = self.create_param("divisor", [1], value, NoOptim)
        self.pairs = [(leaf(), self.get_next_blob_reference("hashed")) for leaf in leaves]
        for leaf, (_, hashed) in zip(leaves, self.pairs):
            leaf.set_value(hashed)
            leaf.set_metadata(metadata_of(leaf)._replace(categorical_limit=self.modulo))
        self.output_schema = output

    def add_ops(self, net: Net) -> None:
        for ids, hashed in self.pairs:
            if self.use_hashing:
                net.IndexHash(ids, hashed, seed=self.seed, modulo=self.modulo)
            else:
                divided = ids if self.divisor is None else step(net, "Div", ids, self.divisor)
                net.Mod(divided, hashed, divisor=self.modulo, sign_follow_divisor=True)


class MergeIdLists(ModelLayer):
    """Each row's distinct ids from a Struct of id lists, in rising order. The limit is the largest one."""

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "merged", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not isinstance(input_record, Struct) or not len(input_record):
            raise self.error(f"it takes a Struct of id lists, but got {describe(input_record)}.")
        lists = [id_leaves(child) for _, child in input_record.get_children()]
        if any(leaves.scores is not None or leaves.evicted is not None for leaves in lists):
            raise self.error(f"it merges plain lists of ids, but got {describe(input_record)}.")
        limit = Metadata(categorical_limit=max(expect_limit(self, leaves.ids) for leaves in lists))
        dtype = np.result_type(*(leaves.ids.field_type() for leaves in lists))
        ids = Scalar(dtype, self.get_next_blob_reference("values"), limit)
        self.output_schema = schema.List(ids, lengths_blob=self.get_next_blob_reference("lengths"))

    def add_ops(self, net: Net) -> None:
        net.MergeIdLists(self.input_record.field_blobs(), self.output_schema.field_blobs())


class MapToRange(ModelLayer):
    """Number integer keys 1, 2, ... as training first meets them. Returns `indices` and the map, `handler`.

    The other nets give 0 for a key that training has not seen. Needing the number `max_index` is an error.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        max_index: int,
        name: str = "map_to_range",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape, limit = self.expect_scalar(input_record), self.expect_positive("max_index", max_index)
        self.handler = self.create_param(
            "handler", None, ("LongIndexCreate", {"max_elements": limit}), NoOptim
        )
        indices = Scalar((np.int64, shape), self.get_next_blob_reference("indices"), Metadata(limit))
        self.output_schema = Struct(("indices", indices), ("handler", Scalar(blob=self.handler)))

    def add_ops(self, net: Net) -> None:
        net.IndexGet([self.handler, self.input_record()], self.output_schema.indices(), is_test=True)

    def add_train_ops(self, net: Net) -> None:
        net.IndexGet([self.handler, self.input_record()], [self.output_schema.indices(), self.handler])
