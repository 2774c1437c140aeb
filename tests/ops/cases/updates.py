"""Update operators, learning rates, monitors, and the operators of the optimizer and regularizer classes."""

import numpy as np

from layermodel import core
from layermodel.core.wire import arguments_of
from layermodel.runtime.program import Program
from tests.ops.samples import Case, floats, int32, int64, positive, rows
from tests.optimizers.samples import CONSTRAINTS, DENSE_ONLY, OPTIMIZERS, PENALTIES

W, G, M = floats(4, 3), floats(4, 3, seed=1), floats(4, 3, seed=2)
H, Q = positive(4, 3), positive(4, 3, seed=1)
IDS, ROWS = rows(int64(2, 0, 2)), rows(floats(3, 3))
LR, T = np.float32([-0.1]), int64(3)
TOUCHED = np.array([True, False, True, False])
SUMMED = np.zeros_like(W)
np.add.at(SUMMED, IDS.array, ROWS.array)


def one(x):
    return np.float32([x])


def update(name, inputs, reference=None, written=None, **arguments):
    """`written` lists the input that each output overwrites."""
    written = range(len(reference)) if written is None else written
    expect = reference and (lambda *_: tuple(np.float32(x) for x in reference))
    return Case(name, inputs, arguments, len(written), expect, dict(enumerate(written)))


def on_rows(new, old):
    return [np.where(TOUCHED.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in zip(new, old)]


def adagrad(g, h, squares):
    return W - 0.1 * g / (np.sqrt(h + squares).reshape(4, -1) + 0.01), h + squares


def adam(g, v, squares):
    m, v = 0.9 * M + 0.1 * g, 0.999 * v + 0.001 * squares
    return W - 0.1 * np.sqrt(1 - 0.999**3) / (1 - 0.9**3) * m / (np.sqrt(v).reshape(4, -1) + 1e-5), m, v


def adadelta(g):
    h = 0.95 * H + 0.05 * g * g
    u = g * np.sqrt(Q + 1e-5) / np.sqrt(h + 1e-5)
    return W - 0.1 * u, h, 0.95 * Q + 0.05 * u * u


def storm(g):
    total = 2 + np.sum(g * g)
    rate = 0.1 * (0.1 + total) ** (-1 / 3)
    m = g + (1 - 10 * rate**2) * (M - g)
    return W - rate * m, m, one(total)


def ftrl(g, grouped=False):
    n = H + g * g
    z = M + g - (np.sqrt(n) - np.sqrt(H)) * W / 0.5
    size, threshold = (np.linalg.norm(z, axis=0), 2) if grouped else (abs(z), 1)
    return z * np.minimum(threshold / size - 1, 0) / ((1 + np.sqrt(n)) / 0.5 + 0.001), np.stack([n, z], -1)


def decay_adagrad():
    m, v = 0.9 * M + 0.1 * G, H + G * G
    return W - 0.1 * (m / (1 - 0.9**4) / (np.sqrt(v) + 1e-5) + 0.1 * W), m, v


def rms_prop():
    h = 0.9 * H + 0.1 * G * G
    m = 0.5 * M + 0.1 * G / np.sqrt(h + 1e-5)
    return m, h, m


NZ, FTRL = np.stack([H, M], -1), {"alpha": 0.5, "lambda1": 1}
ROW_H, ROW_SQUARES = H[:, 0], np.mean(SUMMED**2, 1)
VELOCITY, SPARSE_VELOCITY = 0.5 * M + 0.1 * G, 0.5 * M + 0.1 * SUMMED
NORMS = np.linalg.norm(W, axis=1, keepdims=True)
YELLOWFIN = [W, M, one(0.1), one(0.5), floats(20), Q, H, positive(5), G, T]

CASES = [
    Case("CreateMutex"),
    Case("Iter", [T], in_place={0: 0}, expect=lambda t: t + 1),
    Case("AtomicIter", [int32(0), T], in_place={0: 1}, expect=lambda mutex, t: t + 1),
    Case(
        "LearningRate",
        [T],
        {"base_lr": -2, "policy": "exp", "gamma": 0.5},
        expect=lambda t: np.float32(-0.25),
    ),
    Case("StateFill", [W], {"per": "row", "value": 2}, expect=lambda w: np.full(4, 2, np.float32)),
    update("Adagrad", [W, H, G, LR], adagrad(G, H, G * G), epsilon=0.01),
    Case("Adagrad", [W, H, G, LR], outputs=4),
    update("SparseAdagrad", [W, H, IDS, ROWS, LR], adagrad(SUMMED, H, SUMMED**2), epsilon=0.01),
    update(
        "RowWiseSparseAdagrad", [W, ROW_H, IDS, ROWS, LR], adagrad(SUMMED, ROW_H, ROW_SQUARES), epsilon=0.01
    ),
    update("Adam", [W, M, H, G, LR, T], adam(G, H, G * G)),
    update("SparseAdam", [W, M, H, IDS, ROWS, LR, T], on_rows(adam(SUMMED, H, SUMMED**2), (W, M, H))),
    update(
        "RowWiseSparseAdam",
        [W, M, ROW_H, IDS, ROWS, LR, T],
        on_rows(adam(SUMMED, ROW_H, ROW_SQUARES), (W, M, ROW_H)),
    ),
    update("DecayAdagrad", [W, M, H, G, LR, T], decay_adagrad(), weight_decay=0.1),
    update("Adadelta", [W, H, Q, G, LR], adadelta(G)),
    update("SparseAdadelta", [W, H, Q, IDS, ROWS, LR], on_rows(adadelta(SUMMED), (W, H, Q))),
    update("RmsProp", [G, H, M, -LR], rms_prop(), momentum=0.5),
    update("Wngrad", [W, one(5), G, LR], (W - G / 50, one(5 + np.sum(G * G) / 5))),
    update("SparseWngrad", [W, one(5), IDS, ROWS, LR], (W - SUMMED / 50, one(5 + np.sum(SUMMED**2) / 5))),
    update("Storm", [W, M, one(2), G, LR], storm(G)),
    update("SparseStorm", [W, M, one(2), ROWS, IDS, LR], (*on_rows(storm(SUMMED), (W, M)), storm(SUMMED)[2])),
    update("Ftrl", [W, NZ, G], ftrl(G), **FTRL),
    update("Ftrl", [W, NZ, G, one(0.5)], ftrl(G), lambda1=1),
    update("SparseFtrl", [W, NZ, IDS, ROWS], on_rows(ftrl(SUMMED), (W, NZ)), **FTRL),
    update("GFtrl", [W, NZ, G], ftrl(G, grouped=True), **FTRL),
    update("YellowFin", YELLOWFIN, written=range(8), beta=0.5),
    update("MomentumSGDUpdate", [G, M, -LR, W], (VELOCITY, VELOCITY, W - VELOCITY), (0, 1, 3), momentum=0.5),
    update(
        "SparseMomentumSGDUpdate",
        [ROWS, M, -LR, W, IDS],
        (SPARSE_VELOCITY[IDS.array], *on_rows((SPARSE_VELOCITY, W - SPARSE_VELOCITY), (M, W))),
        (0, 1, 3),
        momentum=0.5,
    ),
    update("ScatterWeightedSum", [W, one(0.5), IDS, ROWS, LR], on_rows([0.5 * W - 0.1 * SUMMED], [W])),
    update("EnsureClipped", [W], [W.clip(-1, 0.5)], min=-1, max=0.5),
    update("EnsureClipped", [W, IDS, ROWS], on_rows([W.clip(0, None)], [W]), min=0),
    update("SparseNormalize", [W, IDS], on_rows([W * np.minimum(2 / NORMS, 1)], [W]), norm=2),
    update("SparseNormalize", [W, IDS], on_rows([W * 9 / NORMS], [W]), norm=9, use_max_norm=False),
    update("SparseLpRegularizer", [W, IDS], on_rows([W * 0.9], [W]), reg_lambda=0.1),
    *(
        update("WeightScale", [W, T], [W * factor], stepsize=stepsize, scale=0.5, sparse=sparse)
        for stepsize, factor in ((2, 0.5), (3, 1))
        for sparse in (False, True)
    ),
    update("ClipTensorByScaling", [G, one(8)], [G / 4], threshold=2),
    update("ClipTensorByScaling", [G, one(8), one(5)], [G], threshold=2),
    update("ClipGradientByNorm", [W, G], [G / abs(G).sum()], [1], threshold=1, p=1),
    update("ClipGradientByNorm", [W, ROWS, IDS], [ROWS.array / np.linalg.norm(SUMMED)], [1], threshold=1),
    update("ClipGradientByValue", [G], [G.clip(-1, 1)], min=-1, max=1),
    update(
        "ClipGradientByValue", [ROWS, IDS], [SUMMED.clip(-1, 1)[IDS.array] / [[2], [1], [2]]], min=-1, max=1
    ),
    Case(
        "Lars",
        [W, G, one(0.25), one(2), one(9)],
        expect=lambda w, g, *_: one(2 / (np.linalg.norm(g) / np.linalg.norm(w) + 0.75)),
    ),
    Case("Print", [rows(W)], {"limit": 2}, outputs=0),
    Case("Summarize", [rows(W)], expect=lambda x: np.float32([x.min(), x.max(), x.mean(), x.std(ddof=1)])),
    Case(
        "AccumulateHistogram",
        [rows(np.float32([-2, -1, -0.5, 0, 0.99, 1, np.nan])), int64(1, 1, 1, 1)],
        {"lower_bound": -1, "upper_bound": 1, "num_buckets": 2},
        outputs=2,
        in_place={1: 1},
        expect=lambda x, total: (int64(1, 2, 2, 2), int64(2, 3, 3, 3)),
    ),
]


def case_of(rule, grad, **by):
    """The operator that an optimizer or regularizer adds, with its state as at the start."""
    init, net = core.Net("init"), core.Net("net")
    init.Const(H, "w")
    rule(net, init, "w", grad, **by)
    op = next(op for op in net.Proto().op if "w" in op.input)
    given = {"g": G, "ids": IDS, "rows": ROWS, "optimizer_iteration": T}
    blobs = {**Program(init, executor="array").run(()), **given}
    in_place = {i: list(op.input).index(name) for i, name in enumerate(op.output) if name in op.input}
    inputs = [blobs.get(name, LR) for name in op.input]
    return Case(op.type, inputs, arguments_of(op), len(op.output), in_place=in_place)


SPARSE = core.GradientSlice("ids", "rows")
CASES += [case_of(optimizer, "g") for optimizer in (*OPTIMIZERS, *DENSE_ONLY)]
CASES += [case_of(optimizer, SPARSE) for optimizer in OPTIMIZERS]
CASES += [case_of(penalty, None, by="on_loss") for penalty in PENALTIES]
CASES += [case_of(rule, grad, by="after_optimizer") for rule in CONSTRAINTS for grad in ("g", SPARSE)]
