import numpy as np

from layermodel.core.wire import array_to_tensor
from tests.ops.samples import Case, floats, int32, int64, rows


def strings(*items):
    return np.array(items, object)


def numbers(*items):
    return np.array(items, np.float32)


CASES = [
    Case(
        "VocabularyLookup",
        [
            rows(strings("b", "", "z")),
            rows(int64(7, 0, -3)),
            rows(numbers(np.nan, 0.5, 2)),
            np.frombuffer(b"ab", np.uint8),
            int64(0, 1, 2),
            int64(-3, 0),
            numbers(0.5, np.nan),
        ],
        {"columns": 3},
        expect=lambda *_: int64([2, 0, 2], [0, 2, 1], [0, 1, 0]),
    ),
    Case(
        "HashBuckets",
        [rows(strings("foo", "", "hello"))],
        {"buckets": [1000]},
        expect=lambda _: int64([4138058784], [0], [613153351]) % 1000,
    ),
    Case(
        "CrossBuckets",
        [rows(strings("foo", "")), rows(strings("", "hello"))],
        {"buckets": 97},
        expect=lambda *_: int64(4138058784 * 1_000_000_007, 613153351) % 4_294_967_291 % 97,
    ),
    Case(
        "NumberBuckets",
        [rows(numbers(0, 1, 11, np.nan)), numbers(0, 10)],
        expect=lambda *_: int64(0, 1, 2, 3),
    ),
    Case(
        "SelectIds",
        [rows(int64([1, 2], [3, 4])), rows(int64(5, 6))],
        {"columns": [2, 0], "first_rows": [10, 20]},
        expect=lambda *_: int32([15, 21], [16, 23]),
    ),
    Case("OffsetIds", [rows(int64([1], [2]))], {"first_row": 3}, expect=lambda _: int64(4, 5)),
    Case(
        "Standardize",
        [numbers(2, 0), numbers(0.5, 1), rows(numbers(4, np.nan)), rows(numbers(-3, 0))],
        {"log": [0, 1]},
        expect=lambda *_: numbers([1, -1.386294], [0, 0]),
    ),
    Case(
        "PiecewiseCode",
        [rows(floats(3, 1)), numbers([-1.03, 0]), numbers([0.97, 0.6]), numbers([0.5, 0.25])],
        expect=lambda x, starts, slopes, centres: np.clip((x[..., None] - starts) * slopes, 0, 1) - centres,
    ),
    Case(
        "KeepLast",
        [rows(int32(3, 0, 1)), rows(int64(1, 2, 3, 4))],
        {"count": 2},
        outputs=2,
        expect=lambda *_: (int32(2, 0, 1), int64(2, 3, 4)),
    ),
    Case(
        "FillRows",
        [rows(floats(3, 2))],
        {"value": array_to_tensor(int64(7))},
        expect=lambda _: int64(7, 7, 7),
    ),
]
