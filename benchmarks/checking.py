"""Runs a workload on its own copy of the parameters, to compare executors before anything is timed."""

import numpy as np

from benchmarks.peers import layer_model, leaves
from benchmarks.workloads import make_batches
from layermodel import instantiator
from layermodel.runtime.program import Program


class Run:
    def __init__(self, workload, executor="compiled", precision="float32", keep=()):
        self.workload, self.model = workload, layer_model(workload, "layermodel")
        init_net, net = instantiator.generate_training_nets(self.model)
        init_net.set_rand_seed(1)
        self.state = dict(Program(init_net, executor="array").run(()))
        self.program = Program(net, keep, precision=precision, executor=executor)
        self.batches = make_batches(workload, 3)

    def arrays(self, batch):
        fed = dict(zip(map(str, self.program_fields), [*leaves(self.workload, batch), batch.label]))
        return tuple(fed[name] if name in fed else self.state[name] for name in self.program.inputs)

    @property
    def program_fields(self):
        return (self.model.input_feature_schema + self.model.trainer_extra_schema).field_blobs()

    def step(self, batch):
        return float(self.program.run(self.arrays(batch))[str(self.model.loss())])

    def train(self):
        return [self.step(batch) for batch in self.batches]

    def touched_rows(self):
        tables = [
            str(blob) for blob in self.model.params if str(blob).endswith("/w") and "lookup" in str(blob)
        ]
        ids = [np.unique(np.concatenate(used)) for used in zip(*(batch.ids for batch in self.batches))]
        return np.concatenate([self.state[table][rows] for table, rows in zip(tables, ids, strict=True)])


def difference_from_array_executor(workload, precision="float32", keep=()):
    """Over three steps: the largest relative error of the loss, and that of the touched rows' movement."""
    results = []
    for executor in ("array", "compiled"):
        run = Run(workload, executor, precision, keep)
        before = run.touched_rows()
        results.append((np.array(run.train()), run.touched_rows() - before))
        if executor == "compiled" and (
            left := run.program.executable_for(run.arrays(run.batches[0])).array_nodes
        ):
            raise SystemExit(f"Not compiled: {left}")
        del run
    (wanted_losses, wanted_moves), (losses, moves) = results
    return np.abs(losses / wanted_losses - 1).max(), np.linalg.norm(moves - wanted_moves) / np.linalg.norm(
        wanted_moves
    )
