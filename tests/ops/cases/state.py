"""Hashing, buckets, index maps and collectors."""

import numpy as np

from tests.ops.samples import Case, floats, int32, int64, rows, with_torch

INDEX = np.int64([[10, 0], [-5, 2], [7, 1]])
FROZEN = np.int64([[10, 1], [-5, 2], [7, 1]])
KEYS = rows(int64(9, 7, 0, 9, -5))
DATA, MUTEX, NO_ROWS = rows(floats(3, 2)), np.zeros(1, np.int32), np.zeros(0, np.float32)
RING, RESERVOIR = {0: 0, 1: 1, 2: 4}, {0: 0, 1: 1, 2: 5, 3: 6}

CASES = [
    Case(
        "IndexHash",
        [rows(int64(0, 1, -1, 255))],
        {"seed": 1, "modulo": 1000},
        expect=lambda x: int64(831, 760, 319, 902),
    ),
    Case(
        "IndexHash",
        [rows(int32(0, 1, -1, 255))],
        {"seed": 1, "modulo": 1000},
        expect=lambda x: int32(951, 560, 731, 342),
    ),
    Case("IndexHash", [rows(int64(-(2**63), 2**63 - 1, 2**53 + 1))], {"seed": -3, "modulo": 2**40 + 1}),
    Case(
        "Bucketize",
        [rows(floats(4, 3))],
        {"boundaries": [-1, 0.25, 1.5]},
        expect=with_torch(lambda torch, x: torch.bucketize(x, torch.tensor([-1, 0.25, 1.5]), out_int32=True)),
    ),
    Case(
        "Bucketize",
        [rows(np.float32([0, 1, 11, np.nan]))],
        {"boundaries": [0, 10]},
        expect=lambda x: int32(0, 1, 2, 0),
    ),
    Case("Bucketize", [rows(int32(0, 1))], {"boundaries": []}, expect=lambda x: int32(0, 0)),
    Case("Unique", [KEYS], outputs=2, expect=lambda x: (int64(-5, 0, 7, 9), int32(3, 2, 1, 3, 0))),
    Case("LongIndexCreate", [], {"max_elements": 10}, expect=lambda: INDEX[:1]),
    Case("IntIndexCreate", [], {"max_elements": 10}, expect=lambda: INDEX[:1]),
    Case(
        "IndexGet",
        [INDEX, KEYS],
        outputs=2,
        in_place={1: 0},
        expect=lambda *_: (int64(3, 1, 4, 3, 2), np.int64([[10, 0], [-5, 2], [0, 4], [7, 1], [9, 3]])),
    ),
    Case("IndexGet", [INDEX, KEYS], {"is_test": 1}, expect=lambda *_: int64(0, 1, 0, 0, 2)),
    Case("IndexGet", [FROZEN, KEYS], expect=lambda *_: int64(0, 1, 0, 0, 2)),
    Case("IndexFreeze", [INDEX], in_place={0: 0}, expect=lambda index: FROZEN),
    Case("IndexSize", [INDEX], expect=lambda index: np.int64(3)),
    Case(
        "LastNWindowCollector",
        [NO_ROWS, np.int32(0), DATA, MUTEX, np.int64(0)],
        {"num_to_collect": 4},
        outputs=3,
        in_place=RING,
        expect=lambda buffer, cursor, data, *_: (data, np.int32(3), np.int64(3)),
    ),
    Case(
        "LastNWindowCollector",
        [floats(4, 2), np.int32(2), DATA, MUTEX, np.int64(6)],
        {"num_to_collect": 4},
        outputs=3,
        in_place=RING,
        expect=lambda old, cursor, new, *_: (np.stack([new[2], old[1], *new[:2]]), np.int32(1), np.int64(9)),
    ),
    Case(
        "ReservoirSampling",
        [floats(2, 2), np.int64(2), rows(floats(9, 2)), MUTEX],
        {"num_to_collect": 4},
        outputs=2,
        in_place=RESERVOIR,
    ),
    Case(
        "ReservoirSampling",
        [
            np.float32([0.5]),
            np.int64(1),
            rows(np.float32([1, 2, 3, 4, 5])),
            MUTEX,
            KEYS,
            np.int64([[7, 0]]),
            int64(7),
        ],
        {"num_to_collect": 4},
        outputs=4,
        in_place=RESERVOIR,
        expect=lambda *_: (
            np.float32([0.5, 1, 3, 5]),
            np.int64(4),
            np.int64([[7, 0], [9, 1], [0, 2], [-5, 3]]),
            int64(7, 9, 0, -5),
        ),
    ),
]
