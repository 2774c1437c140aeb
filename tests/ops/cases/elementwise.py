import numpy as np

from layermodel.ops.data_types import DataType
from tests.ops.samples import Case, floats, int32, int64, positive, rows, with_torch

X, Y, Z = (rows(floats(3, 5, seed=seed)) for seed in range(3))
POSITIVE = rows(positive(3, 5))
WITH_NAN = rows(np.float32([1, np.nan, -2]))
TRUTHS = [rows(np.array([True, True, False, False])), rows(np.array([True, False, True, False]))]
SIGNED = rows(int64(7, -7, 6, 0, -1, np.iinfo(np.int64).min))


def functional(name, **keywords):
    return with_torch(lambda torch, x: getattr(torch.nn.functional, name)(x, **keywords))


CASES = [
    *(
        Case(name, [X], expect=reference)
        for name, reference in {
            "Relu": functional("relu"),
            "Sigmoid": functional("sigmoid"),
            "Softplus": functional("softplus"),
            "Softsign": functional("softsign"),
            "Swish": functional("silu"),
            "Gelu": functional("gelu"),
            "Elu": functional("elu"),
            "LeakyRelu": functional("leaky_relu"),
            "Erf": with_torch(lambda torch, x: torch.erf(x)),
            "Tanh": np.tanh,
            "Exp": np.exp,
            "Sqr": np.square,
            "Abs": np.abs,
            "Negative": np.negative,
            "Sin": np.sin,
            "Cos": np.cos,
            "Sign": np.sign,
            "Floor": np.floor,
            "Copy": np.copy,
            "Alias": np.copy,
            "StopGradient": np.copy,
            "EnsureCPUOutput": np.copy,
            "CopyFromCPUInput": np.copy,
        }.items()
    ),
    Case("Copy", [rows(np.array(["a", "café"], object))], expect=np.copy),
    Case("Relu", [X], in_place={0: 0}, expect=functional("relu")),
    Case("Log", [POSITIVE], expect=np.log),
    Case("Log1p", [POSITIVE], expect=np.log1p),
    Case("Sqrt", [POSITIVE], expect=np.sqrt),
    Case("Gelu", [X], {"fast_gelu": True}, expect=functional("gelu", approximate="tanh")),
    Case("Elu", [X], {"alpha": 0.3}, expect=functional("elu", alpha=0.3)),
    Case("LeakyRelu", [X], {"alpha": 2}, expect=functional("leaky_relu", negative_slope=2)),
    Case(
        "Logit",
        [rows(floats(3, 5, low=-0.2, high=1.2))],
        {"eps": 0.05},
        expect=with_torch(lambda torch, x: torch.logit(x, 0.05)),
    ),
    Case("Scale", [X], {"scale": -3}, expect=lambda x: -3 * x),
    Case("Clip", [X], {"min": -1, "max": 0.5}, expect=lambda x: np.clip(x, -1, 0.5)),
    Case("Clip", [X], {"max": 0.5}, expect=lambda x: np.minimum(x, 0.5)),
    Case(
        "Cast",
        [X],
        {"to": int(DataType.INT32)},
        expect=lambda x: np.trunc(x).astype(np.int32),
        differentiable=(),
    ),
    Case("Cast", [X], {"to": "double"}, expect=lambda x: x.astype(np.float64)),
    Case("Cast", [SIGNED], {"to": int(DataType.BOOL)}, expect=lambda x: x != 0, differentiable=()),
    Case(
        "StumpFunc",
        [rows(np.float32([0, 0.5, 1]))],
        {"threshold": 0.5, "low_value": -1, "high_value": 3},
        expect=lambda x: np.float32([-1, -1, 3]),
    ),
    *(Case("Mod", [SIGNED], {"divisor": d}, expect=lambda x, d=d: np.fmod(x, d)) for d in (3, -3)),
    *(
        Case("Mod", [SIGNED], {"divisor": d, "sign_follow_divisor": True}, expect=lambda x, d=d: x % d)
        for d in (3, -3)
    ),
    Case("IsNaN", [WITH_NAN], expect=np.isnan),
    Case("ReplaceNaN", [WITH_NAN], {"value": 5}, expect=lambda x: np.nan_to_num(x, nan=5)),
    Case("Not", TRUTHS[:1], expect=np.logical_not),
    Case("And", TRUTHS, expect=np.logical_and),
    Case("Or", TRUTHS, expect=np.logical_or),
    *(
        Case(name, inputs, expect=reference)
        for name, reference in {
            "Add": np.add,
            "Sub": np.subtract,
            "Mul": np.multiply,
            "Div": np.divide,
        }.items()
        for inputs in ([X, POSITIVE], [rows(floats(3, 1, 2)), positive(4, 1)], [np.float32(1.5), POSITIVE])
    ),
    Case(
        "Add",
        [rows(floats(2, 3, 4)), floats(3)],
        {"broadcast": 1, "axis": 1},
        expect=lambda a, b: a + b[:, None],
    ),
    Case("Mul", [X, rows(floats(3))], {"broadcast": 1, "axis": 0}, expect=lambda a, b: a * b[:, None]),
    Case("Sub", [X, floats(1, 1, 1)], {"broadcast": 1}, expect=lambda a, b: a - b.item()),
    Case(
        "Div",
        [rows(int32(7, -7, 7, -7, 6)), rows(int32(2, 2, -2, -2, -3))],
        expect=lambda a, b: int32(3, -3, -3, 3, -2),
    ),
    *(
        Case(name, inputs, expect=reference)
        for name, reference in {
            "LT": np.less,
            "LE": np.less_equal,
            "GT": np.greater,
            "GE": np.greater_equal,
            "EQ": np.equal,
            "NE": np.not_equal,
        }.items()
        for inputs in ([rows(int32(1, 2, 3)), int32(2)], [WITH_NAN, np.float32(1)])
    ),
    *(Case("Pow", [POSITIVE], {"exponent": e}, expect=lambda x, e=e: x**e) for e in (0, 0.5, -1.5)),
    Case("Pow", [X], {"exponent": 3}, expect=lambda x: x**3),
    Case("Pow", [POSITIVE, Y], expect=np.power),
    Case("Where", [rows(Z.array > 0), X, Y], expect=np.where),
    Case(
        "Where",
        [rows(np.array([True, False, True])), X, Y],
        {"broadcast_on_rows": True},
        expect=lambda c, a, b: np.where(c[:, None], a, b),
    ),
    *(
        Case(name, inputs, expect=lambda *xs, reference=reference: reference(xs, axis=0))
        for name, reference in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}.items()
        for inputs in ([X], [X, Y, Z])
    ),
    *(
        Case(
            "WeightedSum",
            [X, np.float32([0.5]), Y, np.float32(-2)],
            {"grad_on_w": trained},
            expect=lambda x, a, y, b: a * x + b * y,
        )
        for trained in (False, True)
    ),
]
