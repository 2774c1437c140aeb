"""Seconds to build a model with many id features, and to make its nets. Both should grow linearly.

python benchmarks/building.py [FEATURES ...]
"""

import json
import sys
import time

import numpy as np

from layermodel import LayerModelHelper, instantiator, optimizers, schema, workspace


def build(features):
    ids = schema.List(schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=1000)))
    model = LayerModelHelper(
        "wide", schema.NamedTuple("ids", *[ids] * features), schema.Struct(("label", np.float32))
    )
    model.default_optimizer = optimizers.AdagradOptimizer()
    pooled = [model.SparseLookup(field, 8, "Sum") for field in model.input_feature_schema]
    model.output_schema = schema.Struct(("logit", model.FC(model.Concat(pooled), 1)))
    model.loss = model.BatchLRLoss(model.output_schema + model.trainer_extra_schema)
    return model


def timed(function, argument):
    start = time.perf_counter()
    return function(argument), round(time.perf_counter() - start, 3)


if __name__ == "__main__":
    for features in map(int, sys.argv[1:] or [10, 100, 1000, 4000]):
        workspace.ResetWorkspace()
        model, layers = timed(build, features)
        (init_net, _), nets = timed(instantiator.generate_training_nets, model)
        _, init = timed(workspace.RunNetOnce, init_net)
        print(json.dumps({"features": features, "layers_s": layers, "nets_s": nets, "init_s": init}))
