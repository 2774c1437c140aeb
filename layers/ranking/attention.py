"""Layers that sum up a list of vectors, such as a user's history, by attention."""

from collections.abc import Sequence
from typing import Any

from layermodel import schema
from layermodel.core import BlobReference, Net
from layermodel.layers._common import filled, step
from layermodel.layers.ranking._dense import Linear, chain
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.model.id_lists import describe


class TargetAttention(ModelLayer):
    """The weighted mean of a list, with more weight on the items that matter for the row's target.

    The input Struct has `history`, a List of vectors, and `target`, a vector as wide. An MLP with the sizes
    `hidden` scores each item from the item, the target and their product; the weights are the softmax of
    those scores. An empty list gives zeros.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.Struct,
        hidden: Sequence[int] = (32,),
        weight_optim: OptimizerLike | None = None,
        name: str = "target_attention",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, ["history", "target"])
        dim, target = _item_width(self, input_record.history), self.expect_vector(input_record.target)
        if dim != target:
            raise self.error(f"the history's vectors are {dim} wide, but the target is {target} wide.")
        self.maps = chain(self, 3 * dim, [*hidden, 1], weight_optim)
        self.output_schema = self.float_output(dim)

    def add_ops(self, net: Net) -> None:
        lengths, items = self.input_record.history.field_blobs()
        x = step(net, "LengthsCompare", items, self.input_record.target(), lengths)
        for linear in self.maps[:-1]:
            x = step(net, "Relu", linear(net, x))
        net.LengthsAttentionPool([items, self.maps[-1](net, x), lengths], self.output_schema())


class SequenceEncoder(ModelLayer):
    """The state of a causal transformer after the last item of a List of vectors, oldest first.

    It reads the last `length` items, adds a learned vector for each one's distance from the end, and runs
    `blocks` blocks of one-headed self-attention and an MLP, each behind a layer norm. An empty list
    gives zeros.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.List,
        length: int = 20,
        blocks: int = 1,
        weight_optim: OptimizerLike | None = None,
        name: str = "sequence_encoder",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        dim, self.length = _item_width(self, input_record), self.expect_positive("length", length)
        self.places = self.create_param("places", [length, dim], ("GaussianFill", {"std": 0.2}), weight_optim)
        self.blocks = [
            {
                role: Linear(self, f"{role}_{i}", dim, dim, weight_optim)
                for role in ("query", "key", "value", "in", "out")
            }
            for i in range(self.expect_positive("blocks", blocks))
        ]
        self.scale = self.create_param("scale", [dim], filled(1), weight_optim)
        self.output_schema = self.float_output(dim)

    def add_ops(self, net: Net) -> None:
        def normalised(x: BlobReference) -> BlobReference:
            return step(net, "LayerNorm", x, axis=-1)

        def last(x: BlobReference) -> BlobReference:
            place = step(net, "Slice", x, starts=[0, self.length - 1, 0], ends=[-1, -1, -1])
            return step(net, "Flatten", place)

        lengths, items = self.input_record.field_blobs()
        outputs = [net.NextScopedBlob(name) for name in ("items", "used")]
        x, used = net.LengthsLastItems([items, lengths], outputs, size=self.length)
        x = step(net, "Add", x, self.places)
        for block in self.blocks:
            seen = normalised(x)
            views = [block[role](net, seen, axis=2) for role in ("query", "key", "value")]
            x = step(net, "Add", x, step(net, "CausalAttention", *views, used))
            inner = step(net, "Relu", block["in"](net, normalised(x), axis=2))
            x = step(net, "Add", x, block["out"](net, inner, axis=2))
        state = step(net, "Mul", normalised(last(x)), self.scale)
        net.Mul([state, last(step(net, "ExpandDims", used, dims=[2]))], self.output_schema())


def _item_width(layer: ModelLayer, record: Any) -> int:
    if not isinstance(record, schema.List):
        raise layer.error(f"it takes a List of vectors, but got {describe(record)}.")
    return layer.expect_vector(record.items)
