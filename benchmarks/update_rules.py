"""Time a table's training step under each optimizer, on a small and a large table, and net generation.

python benchmarks/update_rules.py
"""

import argparse
import time

import numpy as np

from layermodel import LayerModelHelper, instantiator, modifiers, optimizers, regularizers, schema, workspace

BATCH, IDS_PER_ROW, WIDTH = 1024, 8, 32
ROW_WISE = optimizers.AdagradOptimizer(rowWise=True)
SETUPS = {
    "SGD": (optimizers.SgdOptimizer(), None, None),
    "Adagrad": (optimizers.AdagradOptimizer(), None, None),
    "Adam": (optimizers.AdamOptimizer(), None, None),
    "Adam, smart decay": (optimizers.AdamOptimizer(use_smart_decay=True), None, None),
    "Adadelta": (optimizers.AdadeltaOptimizer(), None, None),
    "FTRL": (optimizers.FtrlOptimizer(), None, None),
    "STORM": (optimizers.StormOptimizer(), None, None),
    "row-wise Adagrad": (ROW_WISE, None, None),
    "  with MaxNorm": (ROW_WISE, regularizers.MaxNorm(), None),
    "  with norm clipping": (ROW_WISE, None, modifiers.GradientClipping("by_norm")),
    "  with value clipping": (ROW_WISE, None, modifiers.GradientClipping("by_value")),
}


def build(tables, rows, optimizer, regularizer=None, modifier=None):
    ids = schema.List(schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=rows)))
    features = schema.Struct(*[(f"ids_{i}", ids) for i in range(tables)])
    model = LayerModelHelper("tables", features, schema.Struct())
    model.default_optimizer = optimizer
    pooled = [
        model.SparseLookup(x, [WIDTH], "Sum", regularizer=regularizer) for x in model.input_feature_schema
    ]
    model.loss = model.SumElements(model.Tanh(model.Concat(schema.Tuple(*pooled)), 1), 1)
    model.output_schema = schema.Struct(("loss", model.loss))
    if modifier:
        model.add_post_grad_net_modifiers(modifier)
    return model


def step_microseconds(rows, setup, steps):
    workspace.ResetWorkspace()
    init_net, train_net = instantiator.generate_training_nets(build(1, rows, *setup))
    workspace.RunNetOnce(init_net)
    ids = np.random.default_rng(0).integers(rows, size=BATCH * IDS_PER_ROW)
    schema.FeedRecord(train_net.input_record(), [np.full(BATCH, IDS_PER_ROW, np.int32), ids])
    workspace.CreateNet(train_net, keep=[])
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        workspace.RunNet(train_net)
        times.append(time.perf_counter() - start)
    return 1e6 * np.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 2_000_000])
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    print(f"Median microseconds a step: {BATCH * IDS_PER_ROW} ids, width {WIDTH}")
    print(f"{'rows':24}", *(f"{rows:>12,}" for rows in arguments.rows))
    for name, setup in SETUPS.items():
        times = [step_microseconds(rows, setup, arguments.steps) for rows in arguments.rows]
        print(f"{name:24}", *(f"{x:12.0f}" for x in times))
    for tables in (250, 1000):
        model, start = (
            build(tables, 1000, optimizers.AdamOptimizer(), regularizers.MaxNorm()),
            time.perf_counter(),
        )
        instantiator.generate_training_nets(model)
        print(f"Generating the train net for {tables} tables: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
