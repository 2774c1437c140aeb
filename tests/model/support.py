"""Short ways to declare a model, and to run its nets on plain lists."""

import numpy as np

from layermodel import LayerModelHelper, instantiator, optimizers, schema, workspace


def number(dtype=np.float32, limit=None):
    return schema.Scalar(dtype, metadata=limit and schema.Metadata(categorical_limit=limit))


def dense(*shape):
    return schema.Scalar((np.float32, shape))


def id_list(limit):
    return schema.List(number(np.int64, limit))


def scored_list(limit):
    return schema.Map(number(np.int64, limit), np.float32)


def struct(**fields):
    return schema.Struct(*fields.items())


def new_model(extra=None, rate=1.0, **features):
    """A seeded model that trains by plain SGD, and all its inputs."""
    model = LayerModelHelper("test", struct(**features), struct(**(extra or {})))
    model.default_optimizer = optimizers.SgdOptimizer(rate)
    model.store_seed(1)
    return model, model.input_feature_schema + model.trainer_extra_schema


def lists(rows):
    """A List field's leaves."""
    return [len(row) for row in rows], [item for row in rows for item in row]


def fetch(blob):
    return workspace.FetchBlob(blob)


class Session:
    """A model's nets. Each method feeds fields by name, runs one net and returns its outputs by name."""

    def __init__(self, model, keep=None, **outputs):
        for name, record in outputs.items():
            model.add_output_schema(name, record)
        self.model, self.keep, self.created = model, keep, set()
        self.init_net, self.train_net = instantiator.generate_training_nets(model)
        self.eval_net = instantiator.generate_eval_net(model)
        self.predict_net = instantiator.generate_predict_net(model)
        workspace.RunNetOnce(self.init_net)

    def train(self, **fields):
        return self.run(self.train_net, fields)

    def evaluate(self, **fields):
        return self.run(self.eval_net, fields)

    def predict(self, **fields):
        return self.run(self.predict_net, fields)

    def state(self):
        """Everything that the init net created: parameters, optimizer state and counters."""
        return {blob: fetch(blob) for op in self.init_net.Proto().op for blob in op.output}

    def run(self, net, fields):
        for name, given in fields.items():
            field = net.input_record()[name]
            for leaf, values in zip(field.all_scalars(), given if isinstance(given, tuple) else [given]):
                typed = values if isinstance(values, np.ndarray) else np.array(values, leaf.field_type().base)
                workspace.FeedBlob(leaf(), typed)
        if net.Name() not in self.created:
            workspace.CreateNet(net, keep=self.keep)
            self.created.add(net.Name())
        workspace.RunNet(net)
        outputs = net.output_record()
        return dict(zip(outputs.field_names(), map(fetch, outputs.field_blobs())))


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)
