"""tests/interop/tensorflow compares these operators with TensorFlow's own results as well."""

import numpy as np

from tests.ops.samples import Case, floats, int32, int64, positive, rows

X, CUBE, IMAGE = rows(floats(3, 4)), rows(floats(2, 3, 4)), rows(floats(2, 3, 4, 2))
WORDS = rows(np.array([["a", "Hello"], ["", "é"]], object))
COORDINATES, DENSE_SHAPE = np.array([[0, 1], [2, 0], [2, 3]]), int64(4, 4)
MARGINS = np.array([[1, 0]], np.int32)


def strings(*items):
    return np.array(items, object)


CASES = [
    Case("TfChecked", [X, rows(np.ones((3, 4), bool))], {"problem": "No."}, expect=lambda x, ok: x),
    Case("TfReshape", [CUBE, int32(-1, 6)], expect=np.reshape),
    Case("TfTranspose", [CUBE, int32(0, 2, 1)], expect=np.transpose),
    Case("TfSlice", [X, int32(0, 1), int32(-1, 2)], expect=lambda x, *_: x[:, 1:3]),
    Case(
        "TfStridedSlice",
        [CUBE, int32(0, -1, 0, 0), int32(0, 0, 0, 0), int32(1, 1, 1, -2)],
        {"ellipsis_mask": 1, "shrink_axis_mask": 2, "new_axis_mask": 4, "begin_mask": 8, "end_mask": 8},
        expect=lambda x, *_: x[..., -1, None, ::-2],
    ),
    Case("TfSplitV", [X, int32(-1, 1)], {"axis": 1}, 2, lambda x, _: (x[:, :3], x[:, 3:])),
    Case(
        "TfBatchGather",
        [X, rows(np.array([[0, 3], [1, 1], [2, 0]]))],
        {"axis": 1, "batch_dims": 1},
        expect=lambda x, ids: np.take_along_axis(x, ids, 1),
    ),
    Case(
        "TfSpaceToBatchND",
        [CUBE, int32(2), MARGINS],
        expect=lambda x, *_: np.concatenate([np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, i::2] for i in (0, 1)]),
    ),
    Case(
        "TfBatchToSpaceND",
        [rows(floats(2, 2)), int32(2), MARGINS],
        expect=lambda x, *_: x.T.reshape(1, 4)[:, 1:],
    ),
    Case("TfConv", [IMAGE, floats(1, 1, 2, 3)], {"padding": "VALID"}, expect=lambda x, w: x @ w[0, 0]),
    Case(
        "TfConv", [IMAGE, floats(2, 2, 2, 2)], {"padding": "SAME", "depthwise": True, "strides": [1, 2, 1, 1]}
    ),
    Case(
        "TfConvBackpropInput",
        [int32(3, 4), floats(1, 1, 3, 2), IMAGE],
        {"padding": "SAME"},
        expect=lambda _, w, x: x @ w[0, 0].T,
    ),
    Case(
        "TfPool",
        [IMAGE],
        {"kind": "max", "ksize": [1, 3, 4, 1], "padding": "VALID"},
        expect=lambda x: x.max((1, 2), keepdims=True),
    ),
    Case(
        "TfSegmentReduce",
        [floats(3, 2), int32(0, 0, 2)],
        {"kind": "sqrtn"},
        expect=lambda x, _: np.stack([(x[0] + x[1]) / 2**0.5, 0 * x[0], x[2]]),
    ),
    *(
        Case(
            "TfUnsortedSegmentReduce",
            [rows(positive(4, 2)), rows(int32(1, -1, 0, 1)), np.int32(2)],
            {"kind": kind},
            expect=lambda x, *_, kind=kind: np.stack([x[2], getattr(np, kind)(x[[0, 3]], 0)]),
        )
        for kind in ("sum", "min")
    ),
    Case(
        "TfBincount",
        [rows(np.array([[0, 2, 2, 5]])), np.int32(3), int32()],
        expect=lambda *_: np.array([[1, 0, 2]], np.int32),
    ),
    Case("TfUnique", [rows(int32(7, 2, 7))], outputs=2, expect=lambda _: (int32(7, 2), int64(0, 1, 0))),
    Case("TfDynamicPartition", [X, rows(int32(1, 0, 1))], outputs=2, expect=lambda x, _: (x[1:2], x[::2])),
    Case(
        "TfDynamicStitch",
        [int32(0, 1), floats(2, 2), int32(1, 2), floats(2, 2, seed=1)],
        expect=lambda i, a, j, b: np.concatenate([a[:1], b]),
    ),
    Case(
        "TfSparseFillEmptyRows",
        [COORDINATES, floats(3), DENSE_SHAPE, np.float32(9)],
        outputs=4,
        expect=lambda i, v, *_: (
            np.insert(i, [1, 3], [[1, 0], [3, 0]], 0),
            np.insert(v, [1, 3], 9),
            np.array([False, True, False, True]),
            int64(0, 2, 3),
        ),
    ),
    Case(
        "TfSparseReshape",
        [rows(COORDINATES), DENSE_SHAPE, int64(-1, 8)],
        outputs=2,
        expect=lambda *_: (np.array([[0, 1], [1, 0], [1, 3]]), int64(2, 8)),
    ),
    Case(
        "TfSparseToDense",
        [int64(2, 0), int64(3), floats(2), np.float32(9)],
        expect=lambda i, s, v, d: np.stack([v[1], d, v[0]]),
    ),
    Case(
        "TfAsString", [rows(int32(-7, 12))], {"width": 3, "fill": "0"}, expect=lambda _: strings("-07", "012")
    ),
    Case("TfStringJoin", [WORDS, np.array("x", object)], {"separator": "_"}, expect=lambda a, b: a + "_x"),
    Case(
        "TfStringToHashBucketFast",
        [rows(strings("Hello"))],
        {"num_buckets": 1000},
        expect=lambda _: int64(15404698994557526151 % 1000),
    ),
    Case(
        "TfLookupTableFind",
        [strings("é", "a"), int64(5, 6), WORDS, np.int64(-1)],
        expect=lambda *_: np.array([[6, -1], [-1, 5]]),
    ),
]
