"""Raw chunks through the feature layers, in bulk. The train step then reads what the predict net would."""

import numpy as np

from layermodel import instantiator
from layermodel.compiler.simplify import simplify
from layermodel.core.tracing import trace
from layermodel.data.chunks import Chunk
from layermodel.data.features import Features, frozen_tensors
from layermodel.graph import Array, Type, sizes
from layermodel.graph.types import bind_shapes
from layermodel.runtime.array import ArrayExecutable, Known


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
        rows, types = sizes.unknown("rows"), {}
        for feature in self._features:
            items = sizes.unknown("items")
            for position, leaf in enumerate(feature.leaves):
                types[leaf.blob] = Type(leaf.dtype, (items if position else rows, *leaf.shape))
        net = instantiator.generate_predict_net(model).Proto()
        self._run = ArrayExecutable(simplify(trace(net, types, self._blobs.values(), frozen_tensors(model))))

    def __call__(self, chunk: Chunk) -> dict[str, Array]:
        """The arrays of the encoded record, by field name."""
        columns = chunk.columns(self.columns)
        arrays = [leaf for feature, column in zip(self._features, columns) for leaf in column.leaves(feature)]
        known: Known = {}
        bind_shapes(
            [value.type for value in self._run.graph.inputs], [array.shape for array in arrays], known
        )
        results = self._run.run(arrays, known)
        return {field: np.asarray(results[blob]) for field, blob in self._blobs.items()}
