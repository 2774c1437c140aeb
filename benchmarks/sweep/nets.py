"""Nets as contestants: each is first run beside the array executor, on a copy of its parameters."""

import numpy as np

from benchmarks.sweep.contest import Contest, cycling, require_close
from layermodel import Predictor, instantiator, workspace
from layermodel.runtime.program import Program
from layermodel.serving.programs import program_for

CHECKED_STEPS = 2
# Adaptive optimizers' first steps are nearly the sign of the gradient, which magnifies rounding near zero.
MOVEMENT_TOLERANCE = 3e-2


def initialised(model):
    """The model's train net, with its parameters in an otherwise empty workspace."""
    workspace.ResetWorkspace()
    init_net, net = instantiator.generate_training_nets(model)
    init_net.set_rand_seed(1)
    net.set_rand_seed(1)
    workspace.RunNetOnce(init_net)
    return net


def uncompiled(program, arrays):
    """The primitives left to the array executor, which is also given whole nets that are tiny."""
    nodes = getattr(program.executable_for(arrays), "array_nodes", None)
    return ["whole net"] if nodes is None else [node.op.name for node in nodes]


class Training:
    """A train net in the workspace, checked over its first steps. A batch has one array per input leaf.

    Blobs whose names hold one of `inert` have a gradient that is zero but for rounding, and are not compared.
    """

    def __init__(self, net, batches, inert=()):
        self.net, self.batches, self.fields = net, batches, net.input_record().field_blobs()
        self.start = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
        self._feed(batches[0])
        self._program = workspace.current().create_net(net, keep=[])
        reference, state = Program(net, [], executor="array"), dict(self.start)
        written = [name for name in state if name in reference.written]
        state |= {name: state[name].copy() for name in written}
        self.losses = []
        for batch in batches[:CHECKED_STEPS]:
            state |= zip(map(str, self.fields), batch, strict=True)
            wanted = reference.run(tuple(state[name] for name in reference.inputs))
            self.step(batch)
            for name in wanted:
                require_close(
                    f"{name} against the array executor", workspace.FetchBlob(name), wanted[name], 1e-3
                )
            self.losses.append(workspace.FetchBlob(net.losses()[0]))
        for name in written:
            if not any(part in name for part in inert):
                self.require_same_movement("the array executor", name, state[name])

    def require_same_movement(self, other, name, values):
        ours, start = workspace.current().view_blob(name), self.start[name]
        moved = (ours != start) | (values != start)
        ours, values, start = (np.asarray(x)[moved].astype(np.float64) for x in (ours, values, start))
        require_close(f"{name} against {other}", ours - start, values - start, MOVEMENT_TOLERANCE)

    def check_peer(self, name, step, batches, weights):
        """The peer's first steps must give our losses, and move its `weights`, by blob, as ours moved."""
        for batch, loss in zip(batches, self.losses):
            require_close(f"the loss of {name}", step(batch).item(), loss, 1e-3)
        for blob, tensor in weights.items():
            self.require_same_movement(name, blob, tensor.detach().numpy())
        return cycling(step, batches)

    def step(self, batch):
        self._feed(batch)
        workspace.RunNet(self.net)

    def contest(self, peers):
        whole = self.net.Clone("all_kept")
        workspace.CreateNet(whole)

        def step_keeping_all(batch):
            self._feed(batch)
            workspace.RunNet(whole)

        left = uncompiled(self._program, [workspace.current().view_blob(x) for x in self._program.inputs])
        return Contest(cycling(self.step, self.batches), peers, cycling(step_keeping_all, self.batches), left)

    def _feed(self, batch):
        for blob, array in zip(self.fields, batch):
            workspace.FeedBlob(blob, array)


def check_predictor(predictor, batch):
    """Compares it with the array executor. Returns the primitives that were not compiled."""
    fed = dict(zip((leaf.blob for leaf in predictor.model.input_leaves), batch, strict=True))
    reference, outputs = program_for(predictor.model, executor="array"), predictor.run(list(batch))
    wanted = reference.run(tuple(fed[name] for name in reference.inputs))
    for leaf, found in zip(predictor.model.output_leaves, outputs):
        require_close(f"{leaf.name} against the array executor", found, wanted[leaf.blob])
    return uncompiled(predictor.program, [fed[name] for name in predictor.program.inputs])


def prediction(net, batches, peers):
    """`Predictor.run` on a net of the workspace. Each peer's first call must give its first output."""
    predictor = Predictor.from_net(net)
    left = check_predictor(predictor, batches[0])
    for name, call in peers.items():
        require_close(f"the output of {name}", call(), predictor.run(batches[0])[0])
    return Contest(cycling(predictor.run, batches), peers, uncompiled=left)
