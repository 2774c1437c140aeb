"""Record what TensorFlow computes for small graphs that each try a few operators.

    python tests/interop/tensorflow/record_operators.py tests/fixtures/tensorflow_exports/operators.json.gz

This needs TensorFlow, which the tests do not. A case is a function whose parameters name its inputs.
"""

import base64
import gzip
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1, raw, nn = tf.compat.v1, tf.raw_ops, tf.nn
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).round(2).astype(np.float32)


def integers(low, high, *shape):
    return RANDOM.integers(low, high, shape).astype(np.int32)


def coordinates(rows):
    return np.argwhere((RANDOM.random((rows, 4)) < 0.5) & (np.arange(rows) % 3 != 1)[:, None])


# Each input, for a number of rows. Its first axis is left free.
INPUTS = {
    "x": lambda n: floats(n, 6),
    "y": lambda n: floats(n, 6) * (RANDOM.random((n, 6)) < 0.7),
    "odd": lambda n: np.resize(np.float32([np.nan, np.inf, -np.inf, 0, -0.5, 0.5, 1.5, 2.5, 1]), (n, 6)),
    "cube": lambda n: floats(n, 3, 4),
    "image": lambda n: floats(n, 5, 4, 2),
    "volume": lambda n: floats(n, 3, 4, 3, 1),
    "i": lambda n: integers(-9, 9, n, 6),
    "ids": lambda n: integers(0, 3, n, 2),
    "groups": lambda n: integers(-1, 4, n),
    "runs": lambda n: np.sort(integers(0, 3, n)) * 2,
    "where": coordinates,
    "words": lambda n: RANDOM.choice(["", "a", "päron", "x" * 70], (n, 2)).astype(object),
}
UNARY = (
    "Abs Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv LeakyRelu LogSoftmax Neg Reciprocal Selu Sigmoid"
)
BINARY = (
    "Add AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual SquaredDifference Sub"
)
DIVIDING = "Div FloorDiv FloorMod Mod TruncateMod"
DIVISORS = np.int32([-4, -3, -1, 2, 3, 7])


def apply(names, *inputs, **attributes):
    functions = [getattr(raw, name) for name in names.split()]
    return [f(**dict(zip(inspect.signature(f).parameters, inputs)), **attributes) for f in functions]


def sparse(where, x):
    return where, tf.cast(where[:, 0] * 4 + where[:, 1] + 1, tf.float32), tf.shape(x[:, :4], tf.int64)


def inference(op, image):
    return op(
        x=image, scale=[2.0, -1], offset=[0.5, 3], mean=[0.1, -0.2], variance=[0.5, 2], is_training=False
    ).y


def resized(op, image):
    options = {}, {"align_corners": True}, {"half_pixel_centers": True}
    return [
        op(images=image[:, :, :, :1], size=size, **o) for size in ([7, 6], [2, 3], [1, 4]) for o in options
    ]


def transposed(image, sizes, stride, padding):
    shape = [tf.shape(image)[0], *sizes, 1]
    return nn.conv2d_transpose(image, floats(3, 2, 1, 2), shape, stride, padding)


@tf.function
def with_named_outputs(x, where):
    return tf.math.top_k(x, 2), tf.unique(where[:, 1]), apply("SparseFillEmptyRows", *sparse(where, x), 0.0)


def interactions(cube, x):
    """Three common spellings of the pairs below the diagonal, each followed by a dense layer."""
    products = tf.matmul(cube, cube, transpose_b=True)
    ones = tf.ones_like(products)
    everywhere = tf.boolean_mask(products, tf.cast(ones - tf.linalg.band_part(ones, 0, -1), tf.bool))
    per_row = tf.boolean_mask(tf.reshape(products, [-1, 9]), np.tri(3, k=-1, dtype=bool).ravel(), axis=1)
    forms = tf.reshape(everywhere, [tf.shape(x)[0], 3]), tf.reshape(everywhere, [-1, 3]), per_row
    return [tf.concat([x, pairs], 1) @ floats(9, 2) for pairs in forms]


def attention_pooling(cube, ids):
    mask = tf.sequence_mask(ids[:, 0], tf.shape(cube)[1])
    query = tf.reshape(tf.tile(cube[:, 0], [1, tf.shape(cube)[1]]), tf.shape(cube))
    scores = tf.tensordot(nn.l2_normalize(query * cube, -1), floats(4, 1), 1)
    weights = nn.softmax(tf.where(mask[..., None], scores, tf.ones_like(scores) * (1 - 2.0**32)), 1)
    return (
        tf.reduce_sum(weights * cube, 1),
        tf.reduce_logsumexp(cube, 1),
        nn.moments(cube, [0]),
        nn.silu(cube),
    )


def of_unknown_size(image):
    image = v1.placeholder_with_default(image, [None, None, None, 2])
    doubled = v1.image.resize_bilinear(image, tf.shape(image)[1:3] * 2)
    return nn.atrous_conv2d(image, floats(3, 3, 2, 1), 2, "SAME"), doubled, nn.softmax(image, 1)


def old_branches(x):
    v1.disable_control_flow_v2()
    rows = tf.shape(x)[0]

    def inner():
        return v1.cond(x[0, 0] > 0, lambda: x + 1, lambda: v1.cond(rows > 4, lambda: -x, lambda: x))

    cases = [(rows < 2, lambda: tf.constant(1)), (rows < 4, lambda: rows)]
    results = [v1.cond(rows > 4, inner, lambda: x[:1]), v1.case(cases, lambda: tf.constant(-1))]
    results.append(v1.nn.dropout(x, v1.placeholder_with_default(1.0, [])))
    v1.enable_control_flow_v2()
    return results


CASES = {
    "unary": lambda x: apply(f"{UNARY} Sin Sinh Softmax Softplus Softsign Square StopGradient Tan Tanh", x),
    "domains": lambda x: apply("Acos Asin Log1p", x / 5) + apply("Log Rsqrt Sqrt", abs(x) + 0.1),
    "special_numbers": lambda odd: apply("IsFinite IsInf IsNan Rint Round", odd),
    "kinks": lambda y, i: apply("Relu Relu6 Sign", y * 5) + apply("Abs Neg Relu Round Sign Square", i),
    "binary": lambda x, y, i: apply(BINARY, x, y[:, :1]) + apply(BINARY, i, DIVISORS),
    "division": lambda x, i: (
        apply(DIVIDING, i, DIVISORS) + apply(f"{DIVIDING} RealDiv", x, DIVISORS * np.float32(0.37))
    ),
    "no_nan": lambda odd, x, y: apply("MulNoNan", odd, y) + apply("DivNoNan", x, y),
    "powers": lambda x, y, i: [abs(x) ** y, x**2, x**3, i ** abs(DIVISORS), tf.add_n([x, y, x])],
    "logic": lambda x, y: apply("LogicalAnd LogicalOr", x > 0, y > 0) + apply("LogicalNot", x > 0),
    "select": lambda x, y: [
        *apply("Select SelectV2", x > y, x, y),
        *apply("Select", x[:, 0] > 0, x, y),
        tf.where(x[0] > 0, x, 7.0),
        raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25),
    ],
    "casts": lambda x, i: [
        tf.cast(v, t) for v in (x * 9, i, i > 0) for t in ("int8", "int64", "bool", "float64")
    ],
    "bucketize": lambda odd, i: [raw.Bucketize(input=v, boundaries=[-1, 0, 0.5, 2]) for v in (odd, i)],
    "reductions": lambda cube, i: [
        *(r for axes in (0, [2, 1], [-1], []) for r in apply("Max Mean Min Prod Sum", cube, np.int32(axes))),
        *apply("Max Mean Sum", i, 1, keep_dims=True),
        *apply("All Any", cube > -1, [1]),
    ],
    "positions": lambda i: [
        *apply("ArgMax ArgMin", i, -1),
        *apply("ArgMax", i > 0, 0, output_type=tf.int32),
        *tf.math.top_k(i, 3),
        *(tf.cumsum(i, 1, exclusive, reverse) for exclusive in (False, True) for reverse in (False, True)),
    ],
    "products": lambda x, cube: [
        tf.matmul(x, floats(2, 6), transpose_b=True),
        tf.matmul(x, x, transpose_a=True),
        *apply("BatchMatMul BatchMatMulV2", cube, cube, adj_y=True),
        *apply("BatchMatMulV3", cube, floats(3, 2), Tout=tf.float32, adj_x=True),
        tf.einsum("bij,bkj->bki", cube, cube * cube),
        tf.einsum("...j,jk->...k", cube, floats(4, 2)),
        tf.tensordot(cube, floats(4, 2), 1),
        nn.bias_add(cube, floats(3), "NCHW"),
        nn.bias_add(cube, floats(4)),
    ],
    "sizes": lambda x, cube: [
        *tf.shape_n([x, cube]),
        *apply("OnesLike Rank Size ZerosLike", cube),
        tf.fill([tf.shape(x)[0], 2], 1.5),
        tf.range(1, tf.shape(x)[0] * 2, 2),
        tf.range(2.0, -1.0, -0.75),
        tf.broadcast_to(x[:, None, :1], [tf.shape(x)[0], 2, 3]),
        tf.tile(x[:, :2], [2, 3]),
        tf.reshape(cube, [tf.shape(cube)[0] * 3 // 3, -1]),
    ],
    "joins": lambda x, y, cube: [
        *apply("Concat", 0, [x, y]),
        tf.concat([x, y], -1),
        tf.stack([x, y], -2),
        *tf.unstack(cube, axis=1),
        *tf.split(x, 3, 1),
        *tf.split(x, [1, -1, 2], 1),
        tf.squeeze(tf.expand_dims(cube[:, :1], -1)),
        tf.transpose(cube, [2, 0, 1]),
    ],
    "slices": lambda cube: [
        *(
            cube[:, 1],
            cube[-1],
            cube[1:, ..., ::-2],
            cube[None, :-1, None, -2],
            cube[..., None],
            cube[:, 5:1:-1],
        ),
        *(cube[:, 2:1], cube[:, -9:9, 1::2], cube[: tf.shape(cube)[0] // 2], tf.reverse(cube, [0, -1])),
        tf.slice(cube, [1, 0, 2], [-1, 2, 1]),
        tf.slice(cube, [0, 1, 0], [tf.shape(cube)[0], -1, 4]),
        *(tf.linalg.band_part(cube, *band) for band in ((-1, 0), (0, 1), (-1, -1))),
    ],
    "sizes_from_data": lambda x, ids: [
        tf.boolean_mask(x, ids[:, 0] > 0),
        tf.where(x > 0),
        x[:, : tf.reduce_max(ids) + 1],
        x[:, ids[0, 0]],
        tf.slice(x, [0, ids[0, 0]], [-1, ids[1, 1] + 1]),
        tf.sequence_mask(ids[:, 0]),
        tf.reshape(x, [-1, ids[0, 0] + 1]),
        tf.reshape(x, tf.stack([tf.reduce_sum(ids[:, 0] * 0 + 2), 3])),
    ],
    "padding": lambda x: [
        tf.pad(x, [[0, 0], [1, 0]]),
        tf.pad(x, [[2, 0], [0, 1]], constant_values=7),
        *(tf.pad(x, [[1, 0], [2, 3]], mode) for mode in ("REFLECT", "SYMMETRIC")),
    ],
    "gathers": lambda cube, ids: [
        *apply("Gather", floats(3, 2), ids),
        tf.gather(cube, [[2, 0]], axis=-1),
        *(raw.GatherV2(params=cube, indices=ids, axis=axis, batch_dims=1) for axis in (1, 2)),
        tf.gather_nd(cube, ids),
        tf.scatter_nd(ids, cube[:, 0], [3, 3, 4]),
        *apply("TensorScatterAdd TensorScatterMax TensorScatterMin", floats(3, 3), ids, cube[:, 0, 0]),
        *apply("TensorScatterUpdate", cube, [[1, 2]], floats(1, 4)),
    ],
    "one_hot": lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=1)],
    "segments": lambda x, i, runs: [
        apply("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", v, runs) for v in (x, i)
    ],
    "unsorted_segments": lambda x, i, groups: [
        apply("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", v, ids, 5)
        for v, ids in ((x, groups), (i, groups), (x, i % 5))
    ],
    "sparse_segments": lambda ids, runs: [
        apply(f"SparseSegment{kind}", floats(3, 2), ids[:, 0], runs)
        + apply(f"SparseSegment{kind}WithNumSegments", floats(3, 2), ids[:, 0], runs, 7)
        for kind in ("Mean", "SqrtN", "Sum")
    ],
    "counts": lambda x, i: [
        *apply("Bincount", abs(i), 5, np.float32([])),
        *apply("DenseBincount", abs(i), 5, x),
        *apply("DenseBincount", abs(i), 9, np.int32([]), binary_output=True),
        *tf.unique(i[:, 0] % 3),
    ],
    "partitions": lambda x, ids: [
        *tf.dynamic_partition(x, ids[:, 0], 4),
        *apply("DynamicStitch", [ids, [0, 1, 2], 1], [tf.stack([x, -x], 1), floats(3, 6), x[0]]),
        *apply(
            "ParallelDynamicStitch",
            *(tf.dynamic_partition(v, ids[:, 0], 3) for v in (tf.range(tf.shape(x)[0]), x)),
        ),
    ],
    "sparse_tensors": lambda where, x: [
        *apply("SparseFillEmptyRows", *sparse(where[::-1], x), -1.0),
        *apply("SparseReshape", where, sparse(where, x)[2], np.int64([2, -1, 2])),
        tf.sparse.to_dense(tf.SparseTensor(*sparse(where, x)), 0.5),
        *apply("SparseTensorDenseMatMul", *sparse(where, x), floats(4, 2)),
        *apply("SparseTensorDenseMatMul", *sparse(where, x), tf.transpose(x), adjoint_a=True, adjoint_b=True),
    ],
    "weighted_bags": lambda where, x: [
        nn.safe_embedding_lookup_sparse(
            floats(4, 2),
            tf.SparseTensor(where, where[:, 1], sparse(where, x)[2]),
            tf.SparseTensor(*sparse(where, x)),
            combiner,
        )
        for combiner in ("sum", "mean", "sqrtn")
    ],
    "named_outputs": lambda x, where: with_named_outputs(x, where),
    "convolution": lambda image, volume: [
        nn.conv2d(image, floats(2, 3, 2, 1), [2, 1], "SAME"),
        nn.conv2d(image, floats(2, 2, 2, 1), 1, [[0, 0], [2, 0], [0, 1], [0, 0]], dilations=[2, 1]),
        nn.conv2d(image, floats(2, 2, 1, 4), 1, "VALID"),
        nn.depthwise_conv2d(image, floats(3, 2, 2, 2), [1, 2, 2, 1], "SAME"),
        nn.conv3d(volume, floats(2, 2, 2, 1, 2), [1, 1, 2, 2, 1], "SAME"),
    ],
    "channels_first": lambda image: [
        nn.conv2d(image, floats(2, 2, 5, 2), [2, 1], "SAME", "NCHW"),
        nn.avg_pool2d(image, [3, 1], [2, 1], "SAME", "NCHW"),
    ],
    "transposed_convolution": lambda image: [
        transposed(image, *case)
        for case in (((9, 8), 2, "SAME"), ((13, 10), 3, "SAME"), ((12, 8), 2, "VALID"))
    ],
    "dilation": lambda image: [
        nn.atrous_conv2d(image, floats(2, 3, 2, 1), 2, "SAME"),
        nn.atrous_conv2d(image, floats(2, 1, 2, 1), 3, "VALID"),
        nn.pool(image, [2, 2], "MAX", dilations=[2, 3]),
        tf.space_to_batch(image[..., :1], [2, 3], [[1, 0], [0, 2]]),
    ],
    "pooling": lambda image, volume: [
        *apply("AvgPool MaxPool MaxPoolV2", image, [1, 2, 3, 1], [1, 2, 2, 1], "SAME"),
        *apply("AvgPool MaxPool", image, [1, 3, 2, 1], [1, 1, 2, 1], "VALID"),
        *apply("AvgPool3D MaxPool3D", volume, [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], "SAME"),
    ],
    "batch_norm": lambda image: [
        *(inference(op, image) for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)),
        v1.nn.fused_batch_norm(image, [2.0, -1], [0.5, 3])[0],
    ],
    "blocks": lambda image: [
        nn.space_to_depth(image[:, :4], 2),
        nn.depth_to_space(tf.reshape(image, [-1, 1, 5, 8]), 2),
    ],
    "resizing": lambda image: resized(raw.ResizeBilinear, image) + resized(raw.ResizeNearestNeighbor, image),
    "strings": lambda words, i, x: [
        *(tf.as_string(v) for v in (i, i > 0, x, tf.cast(i, tf.int64) * 2**40)),
        *(tf.as_string(i, width=4, fill="0"), tf.as_string(x, 1), tf.as_string(x, 2, scientific=True)),
        tf.as_string(x, shortest=True),
        tf.strings.join([words, "-", words[:, ::-1]], "|"),
        words + "s",
        tf.where(words == "päron", "pear", words),
        tf.strings.to_hash_bucket_fast(words, 1000),
        *tf.unique(words[:, 0]),
    ],
    "interactions": interactions,
    "attention_pooling": attention_pooling,
    "of_unknown_size": of_unknown_size,
    "old_branches": old_branches,
}


def plain(array):
    array = np.asarray(array)
    items = array.ravel().tolist()
    if array.dtype.kind == "f":
        items = [float(str(item)) for item in array.flat]
    elif array.dtype.kind in "OS":
        items = [item.decode() if isinstance(item, bytes) else item for item in items]
    return {"dtype": array.dtype.name, "shape": array.shape, "items": items}


def record(case):
    batches = [{name: INPUTS[name](rows) for name in inspect.signature(case).parameters} for rows in (3, 5)]
    with tf.Graph().as_default() as graph, v1.Session() as session:
        inputs = {
            n: v1.placeholder(tf.as_dtype(x.dtype), [None, *x.shape[1:]], n) for n, x in batches[0].items()
        }
        outputs = {tensor.name: tensor for tensor in tf.nest.flatten(case(**inputs))}
        runs = [(batch, session.run(outputs, {inputs[n]: x for n, x in batch.items()})) for batch in batches]
    return {
        "graph": base64.b64encode(graph.as_graph_def().SerializeToString()).decode(),
        "runs": [[{name: plain(x) for name, x in side.items()} for side in run] for run in runs],
    }


if __name__ == "__main__":
    recorded = {name: record(case) for name, case in CASES.items()}
    Path(sys.argv[1]).write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))
