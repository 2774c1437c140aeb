import numpy as np

from layermodel import instantiator, workspace
from layermodel.data import RowConverter, prepare
from layermodel.runtime.program import Program


def everything(dataset):
    """All rows of a small data set as one batch, in order."""
    (batch,) = dataset.batches(1 << 30)
    return batch


def contents(source, label="y", **settings):
    """All that training would see of a source, in a form that `==` compares."""
    with prepare(source, label=label, valid_share=0, **settings) as data:
        batch = everything(data.train)
        return (
            [(feature.kind, feature.dtype, feature.rows) for feature in data.spec.features],
            {name.casefold(): array.tolist() for name, array in batch.features.items()},
            batch.labels.tolist(),
        )


def fitted(columns, **settings):
    """Features fitted on a dict of columns that has no label."""
    with prepare(columns, label=(), valid_share=0, **settings) as data:
        return data.features


def kinds(source, label=(), **settings):
    with prepare(source, label=label, valid_share=0, **settings) as data:
        return {feature.name: feature.kind for feature in data.spec.features}


def served(features, rows):
    """The encoded features as the predict net computes them from raw rows."""
    model, encoded = features.new_model("served")
    model.output_schema = encoded
    net = instantiator.generate_predict_net(model)
    program = Program(net, keep=[], constants=features.tensors())
    arrays = dict(
        zip((leaf.blob for leaf in features.spec.inputs), RowConverter(features.spec).convert(rows))
    )
    results = program.run(tuple(arrays[name] for name in program.inputs))
    return {
        name: results[str(blob)].copy() for name, blob in zip(encoded.field_names(), encoded.field_blobs())
    }


def run_layers(model, output, *arrays):
    """An output record's arrays, through the workspace."""
    model.output_schema = output
    workspace.RunNetOnce(model.param_init_net)
    for blob, array in zip(model.input_feature_schema.field_blobs(), arrays, strict=True):
        workspace.FeedBlob(blob, array)
    workspace.RunNetOnce(instantiator.generate_predict_net(model))
    return [workspace.FetchBlob(blob).tolist() for blob in output.field_blobs()]


def strings(*items):
    return np.array(items, object)
