"""Raw chunks through the feature layers, in bulk. The train step then reads what the predict net would."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from layermodel import instantiator
from layermodel.compiler.simplify import simplify
from layermodel.core.tracing import trace
from layermodel.core.wire import Message
from layermodel.data.chunks import Chunk
from layermodel.data.features import Features, frozen_tensors
from layermodel.data.specs import FeatureSpec
from layermodel.graph import Array, Type, sizes
from layermodel.graph.types import bind_shapes
from layermodel.runtime.array import ArrayExecutable, Known


class BulkNet:
    """A net of array operators on whole columns, whose strings may stay coded. Threads may share it."""

    def __init__(
        self,
        net: Message,
        features: Sequence[FeatureSpec],
        outputs: Iterable[str],
        constants: Mapping[str, Array],
    ) -> None:
        rows, types = sizes.unknown("rows"), {}
        for feature in features:
            items = sizes.unknown("items")
            for position, leaf in enumerate(feature.leaves):
                types[leaf.blob] = Type(leaf.dtype, (items if position else rows, *leaf.shape))
        self._run = ArrayExecutable(simplify(trace(net, types, outputs, constants)))
        self._places = [list(types).index(str(value.name)) for value in self._run.graph.inputs]

    def __call__(self, leaves: Sequence[Array]) -> dict[str, Array]:
        """The outputs, from one array for each leaf of the features."""
        arrays, known = [leaves[place] for place in self._places], Known()
        bind_shapes([value.type for value in self._run.graph.inputs], [x.shape for x in arrays], known)
        return self._run.run(arrays, known)


class Encoder:
    """With `training`, train-only features are read from their columns. Threads may share an encoder."""

    def __init__(self, features: Features, training: bool) -> None:
        model, encoded = features.new_model("encoder", train_only_inputs=training)
        model.output_schema = encoded
        self._features = [
            f for f in features.spec.features if f.leaves and (training or f.serving_value is None)
        ]
        self.columns = [feature.name for feature in self._features]
        self._blobs = dict(zip(encoded.field_names(), map(str, encoded.field_blobs())))
        net = instantiator.generate_predict_net(model).Proto()
        self._run = BulkNet(net, self._features, self._blobs.values(), frozen_tensors(model))

    def __call__(self, chunk: Chunk) -> dict[str, Array]:
        """The arrays of the encoded record, by field name."""
        columns = chunk.columns(self.columns)
        arrays = [leaf for feature, column in zip(self._features, columns) for leaf in column.leaves(feature)]
        results = self._run(arrays)
        return {field: np.asarray(results[blob]) for field, blob in self._blobs.items()}
