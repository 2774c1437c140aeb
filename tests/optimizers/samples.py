"""An instance of every optimizer and regularizer, and a small net to try them in."""

import numpy as np

from layermodel import core, optimizers, regularizers, workspace

OPTIMIZERS = [
    optimizers.SgdOptimizer(0.1),
    optimizers.SgdOptimizer(0.1, momentum=0.9, weight_decay=0.1),
    optimizers.MultiPrecisionSgdOptimizer(momentum=0.5, nesterov=False),
    optimizers.FP16SgdOptimizer(),
    optimizers.AdagradOptimizer(0.1, decay=0.9, initial_accumulator=0.1, output_effective_lr_and_update=True),
    optimizers.AdagradOptimizer(0.1, rowWise=True),
    optimizers.AdagradOptimizer(0.1, rowWise=True, weight_decay=0.1, counter_halflife=2),
    optimizers.DecayAdagradOptimizer(0.1),
    optimizers.AdamOptimizer(0.1, weight_decay=0.1),
    optimizers.AdamOptimizer(0.1, beta2=0.9, rowWise=True, enableRAdam=True),
    optimizers.AdamOptimizer(0.01, use_smart_decay=True),
    optimizers.AdadeltaOptimizer(1),
    optimizers.RmsPropOptimizer(momentum=0.5),
    optimizers.WngradOptimizer(moment_init=5),
    optimizers.StormOptimizer(),
    optimizers.FtrlOptimizer(0.5, lambda1=0.3),
]
DENSE_ONLY = [optimizers.GFtrlOptimizer(0.5, lambda1=0.3), optimizers.YellowFinOptimizer(beta=0.5)]
PENALTIES = [
    regularizers.L1Norm(0.1),
    regularizers.L2Norm(0.1),
    regularizers.ElasticNet(0.1, 0.2),
    regularizers.L1NormTrimmed(0.1, 1),
    regularizers.ElasticNetL1NormTrimmed(0.1, 0.2, 2),
    regularizers.LpNorm(0.1),
    regularizers.L0ApproxNorm(0.1, alpha=3, budget=1),
    regularizers.GroupL1Norm(0.1, [1, 2]),
    regularizers.LogBarrier(0.1),
]
CONSTRAINTS = [
    regularizers.MaxNorm(2),
    regularizers.ConstantNorm(),
    regularizers.SparseLpNorm(1, 0.1),
    regularizers.SparseL1Norm(0.5),
    regularizers.SparseL2Norm(0.1),
    regularizers.BoundedGradientProjection(0.5, 2, left_open=True),
    regularizers.LogBarrier(0.1),
]


class Training:
    """The parameter `w` with a loss whose gradient is whatever `step` is given: rows for a table."""

    def __init__(self, weight, optimizer, regularizer=None, modifier=None, sparse=False, dtype=np.float32):
        self.init, self.net = init, net = core.Net("init"), core.Net("train")
        init.Const(np.asarray(weight, dtype), "w")
        used = net.Gather(["w", "ids"], "rows") if sparse else "w"
        losses = [net.SumElements(net.Mul([used, "g"], "products"), "loss")]
        if regularizer and (term := regularizer(net, init, "w", by="on_loss")):
            losses.append(term)
        grad = net.AddGradientOperators(losses)["w"]
        if modifier:
            modifier(net, init, {"w": grad})
        optimizer(net, init, "w", grad)
        if regularizer:
            regularizer(net, init, "w", grad, by="after_optimizer")
        workspace.RunNetOnce(init)
        self._dtype, self._created = dtype, False

    def step(self, grad, ids=()):
        workspace.FeedBlob("g", np.asarray(grad, self._dtype))
        workspace.FeedBlob("ids", np.asarray(ids, np.int64))
        if not self._created:
            workspace.CreateNet(self.net, keep=[])
            self._created = True
        workspace.RunNet(self.net)
        return workspace.FetchBlob("w")


def assert_close(got, want, tolerance=1e-6):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
