"""Products, distances, reductions and normalisation."""

import numpy as np

from tests.ops.samples import Case, floats, int32, positive, rows, with_torch

A, B = rows(floats(3, 5)), rows(floats(3, 5, seed=1))
CUBE = rows(floats(2, 3, 4))
REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}


def functional(name, **keywords):
    return with_torch(lambda torch, *xs: getattr(torch.nn.functional, name)(*xs, **keywords))


def layer_norm(x, axes, epsilon=1e-5):
    mean, std = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + epsilon)
    collapsed = (*x.shape[: axes[0]], 1)
    return (x - mean) / std, mean.reshape(collapsed), std.reshape(collapsed)


def batch_norm(training, order="NCHW"):
    def reference(torch, x, scale, bias, mean, var):
        x = x.movedim(-1, 1) if order == "NHWC" else x
        y = torch.nn.functional.batch_norm(x, mean, var, scale, bias, training, momentum=0.1)
        y = y.movedim(1, -1) if order == "NHWC" else y
        others = [0, *range(2, x.ndim)]
        return (y, mean, var, x.mean(others), (x.var(others, correction=0) + 1e-5).rsqrt()) if training else y

    return with_torch(reference)


def top_k(torch, x, k, axis):
    values, positions = torch.topk(x, k, axis)
    return values, positions, torch.arange(x.numel()).reshape(x.shape).gather(axis, positions).flatten()


CASES = [
    Case("FC", [A, floats(2, 5), floats(2)], expect=functional("linear")),
    Case("FC", [A, floats(2, 5)], expect=functional("linear")),
    Case("FC", [CUBE, floats(5, 3, 4), floats(5)], expect=lambda x, w, b: np.einsum("bij,nij->bn", x, w) + b),
    Case("FC", [CUBE, floats(5, 4), floats(5)], {"axis": 2}, expect=functional("linear")),
    Case("FCTransposed", [A, floats(5, 2), floats(2)], expect=lambda x, w, b: x @ w + b),
    Case("MatMul", [A, floats(5, 2)], expect=np.matmul),
    Case("MatMul", [A, B], {"trans_a": 1}, expect=lambda a, b: a.T @ b),
    Case("MatMul", [A, B], {"trans_b": 1}, expect=lambda a, b: a @ b.T),
    Case("BatchMatMul", [CUBE, rows(floats(2, 4, 5))], expect=np.matmul),
    Case("BatchMatMul", [CUBE, CUBE], {"trans_b": 1}, expect=lambda a, b: a @ b.mT),
    Case("BatchMatMul", [CUBE, floats(3, 2)], {"trans_a": 1, "broadcast": 1}, expect=lambda a, b: a.mT @ b),
    Case("BatchMatMul", [CUBE, floats(4)], {"broadcast": 1}, expect=np.matmul),
    Case("DotProduct", [A, B], expect=lambda a, b: (a * b).sum(1)),
    Case("DotProduct", [rows(floats(3)), rows(positive(3))], expect=np.multiply),
    Case("CosineSimilarity", [A, B], expect=functional("cosine_similarity")),
    Case("L1Distance", [A, B], expect=lambda a, b: abs(a - b).sum(1)),
    Case("SquaredL2Distance", [A, B], expect=lambda a, b: ((a - b) ** 2).sum(1) / 2),
    Case(
        "SquaredL2Distance", [rows(floats(3, 1)), rows(floats(3))], expect=lambda a, b: (a[:, 0] - b) ** 2 / 2
    ),
    *(
        Case(
            name.format(kind),
            [CUBE],
            arguments,
            expect=lambda x, f=f, axes=axes, keep=keep: f(x, axes, keepdims=keep),
        )
        for kind, f in REDUCTIONS.items()
        for name, arguments, axes, keep in (
            ("Reduce{}", {}, None, True),
            ("Reduce{}", {"axes": [1], "keepdims": 0}, 1, False),
            ("Reduce{}", {"axes": [-1, 0]}, (0, 2), True),
            ("ReduceFront{}", {}, 0, False),
            ("ReduceBack{}", {"num_reduce_dim": 2}, (1, 2), False),
        )
    ),
    Case("ReduceSum", [rows(int32(1, 2, 3))], expect=lambda x: int32(6)),
    Case("SumElements", [A], expect=np.sum),
    Case("SumElements", [A], {"average": True}, expect=np.mean),
    Case("SumSqrElements", [A], expect=lambda x: np.sum(x * x)),
    Case("AveragedLoss", [rows(floats(5))], expect=np.mean),
    *(Case("LpNorm", [A], {"p": p}, expect=lambda x, p=p: np.sum(abs(x) ** p)[None]) for p in (1, 2, 0.5)),
    Case("LpNorm", [A], {"average": True}, expect=lambda x: np.mean(x * x)[None]),
    *(
        Case(
            "TopK",
            [CUBE],
            {"k": 2, "axis": axis},
            3,
            with_torch(lambda torch, x, a=axis: top_k(torch, x, 2, a)),
        )
        for axis in (-1, 1)
    ),
    Case("TopK", [int32(-(2**31), 4, 9, 4)], {"k": 3}, 2, lambda x: (int32(9, 4, 4), np.int64([2, 1, 3]))),
    Case("Softmax", [A], expect=functional("softmax", dim=1)),
    Case("Softmax", [CUBE], expect=lambda x: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
    Case("Softmax", [CUBE], {"axis": -1}, expect=functional("softmax", dim=2)),
    Case("LogSoftmax", [A], expect=functional("log_softmax", dim=1)),
    Case("Normalize", [CUBE], expect=functional("normalize", dim=2)),
    Case("Normalize", [CUBE], {"axis": 1}, expect=functional("normalize", dim=1)),
    Case("NormalizeL1", [A], expect=functional("normalize", p=1)),
    Case("LayerNorm", [CUBE], {"epsilon": 0.1}, 3, lambda x: layer_norm(x, (1, 2), 0.1)),
    Case(
        "LayerNorm",
        [CUBE, positive(4), floats(4)],
        {"axis": 2},
        expect=with_torch(lambda torch, x, w, b: torch.nn.functional.layer_norm(x, [4], w, b)),
    ),
    *(
        Case(
            "SpatialBN",
            [rows(floats(*shape)), positive(3), floats(3), floats(3, seed=1), positive(3, seed=1)],
            {"is_test": not training, "order": order},
            outputs=5 if training else 1,
            expect=batch_norm(training, order),
            in_place={1: 3, 2: 4},
            differentiable=[0],
        )
        for training in (True, False)
        for shape, order in (((4, 3), "NCHW"), ((2, 3, 2, 2), "NCHW"), ((2, 1, 2, 3), "NHWC"))
    ),
    Case("Dropout", [A], {"ratio": 0.4}, outputs=2),
    Case("Dropout", [A], {"is_test": 1}, expect=np.copy),
]
