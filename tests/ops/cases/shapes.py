"""Operators that move elements, by position or by id."""

import numpy as np

from tests.ops.samples import Case, floats, int32, int64, rows

A, B, CUBE = rows(floats(3, 4)), rows(floats(3, 2)), rows(floats(2, 3, 4))
TABLE = floats(4, 3)


def with_rows(table, ids, row):
    table[ids] = row
    return table


CASES = [
    Case("Concat", [A, B, A], {}, 2, lambda *xs: (np.hstack(xs), int32(4, 2, 4))),
    Case("Concat", [A, rows(floats(2, 4))], {"axis": 0}, 2, lambda *xs: (np.vstack(xs), int32(3, 2))),
    Case("Concat", [A, A], {"axis": 2, "add_axis": 1}, 2, lambda *xs: (np.stack(xs, 2), int32(1, 1))),
    Case("Concat", [CUBE, CUBE], {"order": "NHWC"}, expect=lambda *xs: np.concatenate(xs, 2)),
    Case("Concat", [rows(int64(1, 2)), int64(3)], {"axis": -1}, expect=lambda *xs: int64(1, 2, 3)),
    Case("Split", [A], {}, 2, lambda x: tuple(np.split(x, 2, 1))),
    Case("Split", [rows(floats(4, 3))], {"axis": 0}, 2, lambda x: tuple(np.split(x, 2))),
    Case("Split", [A], {"split": [1, 0, 3]}, 3, lambda x: tuple(np.split(x, [1, 1], 1))),
    Case("Split", [A, int32(3, 1)], {"axis": -1}, 2, lambda x, sizes: (x[:, :3], x[:, 3:])),
    Case("Split", [B], {"add_axis": 1}, 2, lambda x: tuple(x.T)),
    Case("Reshape", [CUBE], {"shape": [0, -1, 2]}, 2, lambda x: (x.reshape(2, 6, 2), int64(2, 3, 4))),
    Case("Reshape", [CUBE, int32(-1, 6)], expect=np.reshape),
    Case("Reshape", [floats(1)], {"shape": []}, expect=lambda x: x[0]),
    Case("Flatten", [CUBE], expect=lambda x: x.reshape(2, 12)),
    Case("Flatten", [CUBE], {"axis": 0}, expect=lambda x: x.reshape(1, 24)),
    Case("Flatten", [rows(floats(3))], expect=lambda x: x[:, None]),
    Case("FlattenToVec", [CUBE], expect=np.ravel),
    Case("ExpandDims", [A], {"dims": [3, 1]}, expect=lambda x: x[:, None, :, None]),
    Case("Squeeze", [rows(floats(3, 1, 2, 1))], {"dims": [1, 3]}, expect=np.squeeze),
    Case("Transpose", [CUBE], expect=np.transpose),
    Case("Transpose", [CUBE], {"axes": [1, 2, 0]}, expect=lambda x: x.transpose(1, 2, 0)),
    Case("NCHW2NHWC", [rows(floats(2, 3, 1, 4))], expect=lambda x: x.transpose(0, 2, 3, 1)),
    Case("NHWC2NCHW", [rows(floats(2, 3, 1, 4))], expect=lambda x: x.transpose(0, 3, 1, 2)),
    Case("Shape", [CUBE], expect=lambda x: int64(2, 3, 4)),
    Case("Shape", [CUBE], {"axes": [0]}, expect=lambda x: int64(2)),
    Case("Size", [CUBE], expect=lambda x: np.int64(24)),
    Case("Slice", [A], {"starts": [0, 1], "ends": [-1, -2]}, expect=lambda x: x[:, 1:-1]),
    Case("Slice", [A], {"starts": [1, -3], "ends": [2, 9]}, expect=lambda x: x[1:2, 2:]),
    Case("Slice", [CUBE, int32(0, 2), int32(-1, 3)], expect=lambda x, first, last: x[:, 2:3]),
    Case("Gather", [TABLE, rows(int32(3, 0, 3))], expect=lambda x, ids: x[ids]),
    Case(
        "Gather",
        [TABLE, rows(np.int64([[1, 1], [0, 2]]))],
        {"dense_gradient": True},
        expect=lambda x, ids: x[ids],
    ),
    Case("Gather", [rows(floats(4)), rows(int64(2, 2))], expect=lambda x, ids: x[ids]),
    Case("Gather", [A, int64(2, 2, 0)], {"axis": 1}, expect=lambda x, ids: x[:, ids]),
    Case("BatchGather", [CUBE, np.int32([[2, 0], [2, 1]])], expect=lambda x, ids: x[:, ids]),
    Case(
        "OneHot", [rows(int64(2, 0, 2)), np.int64(4)], expect=lambda ids, n: np.eye(4, dtype=np.float32)[ids]
    ),
    Case("CopyRowsToTensor", [TABLE, rows(int64(3, 1, 3)), floats(3)], expect=with_rows, in_place={0: 0}),
]
