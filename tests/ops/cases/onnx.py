"""ONNX's operators and those with bodies. ONNX's own suite checks their values, in tests/interop."""

import numpy as np

from layermodel import core
from layermodel.core.wire import array_to_tensor
from tests.ops.samples import Case, floats, int64, positive, rows

X, Y, IMAGES = rows(floats(3, 4)), rows(floats(3, 4, seed=1)), rows(floats(2, 2, 4, 4))
POSITIVE, WITHIN_ONE = rows(positive(3, 4)), rows(floats(3, 4, low=-0.9, high=0.9))
MASK, OTHER_MASK = rows(floats(3, 4) > 0), rows(floats(3, 4, seed=1) > 0)
CHANNELS, SEQUENCE = [positive(2), floats(2)], floats(3, 2, 2)
POSITIONS = rows(int64([3, -1], [0, 2], [1, 1]))
BOXES = np.array([[0.2, 0.4, 2.6, 3.1], [1.0, 0.1, 3.4, 1.3]], np.float32)


def onnx(name, *inputs, outputs=1, differentiable=None, takes_no_rows=True, expect=None, **arguments):
    return Case(
        f"Onnx{name}",
        inputs,
        arguments,
        outputs,
        expect,
        differentiable=differentiable,
        takes_no_rows=takes_no_rows,
    )


words = str.split


def body(inputs, outputs, *ops):
    return core.NetDef(
        op=[core.CreateOperator(*op) for op in ops], external_input=inputs, external_output=outputs
    )


def recurrent(name, gates, outputs, **arguments):
    weights = [floats(2, 2 * gates, 3) / 2, floats(2, 2 * gates, 2) / 2, floats(2, 4 * gates)]
    inputs = [rows(floats(2, 3, 3)), *weights, rows(np.array([3, 1], np.int32))]
    return onnx(name, *inputs, outputs=outputs, direction="bidirectional", layout=1, **arguments)


SIDES = {"then_net": body(["x"], ["y"], ("Tanh", "x", "y")), "else_net": body(["x"], ["x"])}
SQUARING = body(["i", "go", "x"], ["go", "y", "x"], ("Sqr", "x", "y"))
RUNNING_SUM = body(["total", "x"], ["sum", "sum"], ("Add", ["total", "x"], "sum"))

CASES = [
    Case("ExpectInputs", [X], {"names": ["x"], "dtypes": [""], "shapes": ['["batch", 4]']}),
    Case("OffsetsToLengths", [int64(0, 2, 2, 5), np.int64(3)], expect=lambda offsets, _: np.diff(offsets)),
    Case("Branch", [np.True_, X], SIDES, expect=lambda _, x: np.tanh(x), differentiable=()),
    Case(
        "Loop",
        [np.int64(2), np.True_, X],
        {"body": SQUARING, "carried": 1},
        outputs=2,
        expect=lambda _, __, x: (x**4, np.stack([x, x * x])),
        differentiable=(),
    ),
    Case(
        "Scan",
        [rows(floats(3)), X],
        {
            "body": RUNNING_SUM,
            "carried": 1,
            "num_scan_inputs": 1,
            "scan_input_axes": [1],
            "scan_output_axes": [1],
        },
        outputs=2,
        expect=lambda start, x: (start + x.sum(1), start[:, None] + x.cumsum(1)),
    ),
    *(onnx(name, X, floats(4, seed=2)) for name in words("Add Sub Mul Div Sum Mean Max Min PRelu")),
    *(onnx(name, X, Y) for name in words("Equal Less LessOrEqual Greater GreaterOrEqual CastLike")),
    *(onnx(name, MASK, OTHER_MASK) for name in ("And", "Or", "Xor")),
    onnx("Pow", POSITIVE, Y),
    onnx("Pow", rows(int64(3, -2, -1, 1, 7)), rows(int64(39, 5, 101, 0, 2)), expect=np.power),
    onnx("Mod", X, POSITIVE, fmod=1, expect=np.fmod),
    onnx("Where", MASK, X, Y),
    onnx("Clip", X, np.float32(0.7), absent=[1], expect=np.minimum),
    onnx("Cast", X, to=core.DataType.DOUBLE),
    onnx("Acos", WITHIN_ONE, expect=np.arccos),
    onnx("Asin", WITHIN_ONE, expect=np.arcsin),
    onnx("Atan", X, expect=np.arctan),
    onnx("Tan", WITHIN_ONE, expect=np.tan),
    onnx("Reciprocal", POSITIVE),
    *(onnx(name, X) for name in words("Ceil Celu Cosh Expm1 Gelu HardSigmoid HardSwish IsInf Mish Round")),
    *(onnx(name, X) for name in words("Selu Shrink Sinh Swish ThresholdedRelu Shape NonZero Trilu EyeLike")),
    *(onnx(name, X, axis=1) for name in words("Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization")),
    *(
        onnx(f"Reduce{name}", X, int64(1))
        for name in words("Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp")
    ),
    onnx("ReduceLogSum", POSITIVE, int64(1)),
    onnx("TopK", X, int64(2), outputs=2, largest=False),
    onnx("CumSum", X, np.int64(1), exclusive=True, reverse=True),
    onnx("Reshape", X, int64(0, 2, 2)),
    onnx("Squeeze", rows(floats(3, 1)), int64(1)),
    onnx("Unsqueeze", X, int64(1, -1)),
    onnx("Expand", rows(floats(3, 1)), int64(1, 4)),
    onnx("ConstantOfShape", int64(2, 3), value=array_to_tensor(int64(7))),
    onnx("Tile", X, int64(1, 2)),
    onnx("Concat", X, Y, axis=1),
    onnx("Split", X, outputs=2, axis=1),
    onnx("Range", np.int64(9), np.int64(2), np.int64(-3), expect=np.arange),
    onnx("DepthToSpace", rows(floats(2, 4, 1, 2)), blocksize=2),
    onnx("SpaceToDepth", IMAGES, blocksize=2),
    onnx("Slice", X, int64(-1), int64(-9), int64(1), int64(-2), expect=lambda x, *_: x[:, ::-2]),
    onnx("Pad", X, int64(0, 2, 0, 1), mode="reflect"),
    onnx("Pad", X, int64(0, -1, 0, 2), np.float32(0.5)),
    onnx("Gather", floats(4, 2), POSITIONS, expect=lambda table, ids: table[ids]),
    onnx("GatherElements", X, POSITIONS, axis=1),
    onnx("GatherND", floats(4, 3, 2), POSITIONS, expect=lambda x, ids: x[ids[:, 0], ids[:, 1]]),
    onnx("ScatterElements", X, POSITIONS, rows(floats(3, 2)), axis=1, reduction="mul"),
    onnx("ScatterND", floats(4, 3), int64([2], [0]), floats(2, 3)),
    onnx("OneHot", POSITIONS, np.int64(4), floats(2)),
    onnx("Compress", X, np.array([True, False, True]), axis=1),
    onnx("Unique", POSITIONS, outputs=4, axis=0),
    onnx("ReverseSequence", X, rows(int64(4, 2, 0)), batch_axis=0, time_axis=1),
    onnx("MatMul", X, floats(4)),
    onnx("Gemm", X, floats(2, 4), floats(2), transB=True, alpha=0.5),
    onnx("Einsum", rows(floats(2, 3, 2)), floats(2, 2), rows(floats(2, 2, 2)), equation="bij,jk,bkk->bi"),
    onnx("BatchNormalization", IMAGES, *CHANNELS, floats(2, seed=1), positive(2, seed=1)),
    onnx("InstanceNormalization", IMAGES, *CHANNELS),
    onnx("GroupNormalization", IMAGES, *CHANNELS, num_groups=1),
    onnx("LayerNormalization", X, positive(4), floats(4)),
    onnx("RMSNormalization", X, positive(4)),
    onnx("LRN", IMAGES, size=2, alpha=0.5),
    onnx("RandomUniform", X),
    onnx("RandomNormal", shape=[2, 3]),
    onnx("Multinomial", X, sample_size=2),
    onnx("Dropout", X, outputs=2),
    onnx("Conv", IMAGES, floats(2, 1, 2, 2), floats(2), group=2, auto_pad="SAME_LOWER"),
    onnx("ConvTranspose", rows(floats(2, 2, 3)), floats(2, 1, 3), strides=[2], pads=[1, 0]),
    onnx("MaxPool", IMAGES, outputs=2, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    *(onnx(name, IMAGES, kernel_shape=[2, 3], pads=[1, 0, 0, 1]) for name in ("AveragePool", "LpPool")),
    *(onnx(name, IMAGES) for name in ("GlobalAveragePool", "GlobalMaxPool")),
    onnx("Resize", IMAGES, int64(3, 5), absent=[1, 2], axes=[2, 3], mode="linear"),
    onnx("RoiAlign", floats(2, 1, 4, 4), rows(BOXES), rows(int64(1, 0)), output_height=2),
    onnx("MaxRoiPool", floats(2, 1, 4, 4), rows(np.insert(BOXES, 0, [1, 0], 1)), pooled_shape=[2, 2]),
    onnx("NonMaxSuppression", rows(BOXES[None]), rows(positive(1, 2, 2)), int64(2), np.float32(0.1)),
    recurrent("RNN", 1, 2),
    recurrent("GRU", 3, 2),
    recurrent("LSTM", 4, 3),
    onnx("Attention", *(rows(floats(2, 2, 3, 2, seed=seed)) for seed in range(3)), is_causal=True),
    onnx(
        "RotaryEmbedding",
        rows(floats(3, 1, 2, 4)),
        floats(4, 2),
        floats(4, 2, seed=1),
        rows(abs(POSITIONS.array)),
    ),
    onnx("SequenceEmpty"),
    onnx("SequenceConstruct", X, Y),
    onnx("SequenceLength", SEQUENCE),
    onnx("SequenceAt", SEQUENCE, np.int64(-1), expect=lambda x, i: x[i]),
    onnx("SequenceInsert", SEQUENCE, floats(2, 2), np.int64(1), expect=lambda x, y, i: np.insert(x, i, y, 0)),
    onnx("SequenceErase", SEQUENCE, np.int64(-2), expect=lambda x, i: np.delete(x, i, 0)),
    onnx("ConcatFromSequence", SEQUENCE, axis=1, expect=lambda x: np.concatenate(x, 1)),
    onnx("SplitToSequence", X, np.int64(2), axis=1, expect=lambda x, _: np.stack(np.split(x, 2, 1))),
    onnx("SplitAt", X, np.int64(3), np.int64(1), axis=1, expect=lambda x, *_: x[:, 3:]),
    onnx("SplitAt", X, int64(1, 3), np.int64(-2), axis=1, expect=lambda x, *_: x[:, :1]),
    onnx(
        "LabelEncoder",
        POSITIONS,
        *(int64(3, 1), int64(30, 10), np.int64(-5)),
        expect=lambda x, *_: np.where(np.isin(x, [1, 3]), x * 10, -5),
    ),
    onnx("StringSplit", rows(np.array([" a  b c ", "", "d"], object)), outputs=2, maxsplit=1),
    onnx("MurmurHash3", POSITIONS, seed=3),
]
