import numpy as np

from tests.ops.samples import Case, floats, int32, int64, rows

LENGTHS, ITEMS = rows(int32(2, 0, 3)), rows(floats(5))

CASES = [
    Case("BootstrapRows", [rows(floats(4, 2))], {"is_test": True}, expect=lambda x: int32(0, 1, 2, 3)),
    Case("BootstrapRows", [rows(floats(4, 2))]),
    Case("ItemsOfRows", [LENGTHS, rows(int32(2, 1, 0)), ITEMS], expect=lambda *_: int64(2, 3, 4, 0, 1)),
    Case("ItemPositions", [LENGTHS, ITEMS], {"limit": 3}, expect=lambda *_: int64(0, 1, 0, 1, 2)),
    Case("ExtendWithSamples", [rows(int32(7, 2))], {"count": 5, "limit": 9}),
    Case("ClassLabels", [rows(np.float32([[2], [0]]))], expect=lambda x: int64(2, 0)),
    Case("ClassLabels", [rows(int32(1, 1, 0))], expect=lambda x: int64(1, 1, 0)),
]
