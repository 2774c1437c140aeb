import numpy as np

from layermodel.core.wire import array_to_tensor
from layermodel.ops.data_types import DataType
from tests.ops.samples import Case, floats, int32, int64, rows

X = rows(floats(3, 2))
GIVEN = {
    "": np.float32([0.5, -2]),
    "Double": np.float64([0.5, -2]),
    "Int16": np.int16([5, -2]),
    "Int": int32(5, -2),
    "Int64": int64(2**53 + 1, -2),
    "Bool": np.array([True, False]),
    "String": np.array(["café", ""], object),
}

CASES = [
    Case(
        "TensorFill", [], {"value": array_to_tensor(np.float64([[0.1]]))}, expect=lambda: np.float64([[0.1]])
    ),
    Case("ConstantFill", [], {"shape": [2, 3]}, expect=lambda: np.zeros((2, 3), np.float32)),
    Case("ConstantFill", [], {"value": 3}, expect=lambda: np.int64(3)),
    Case("ConstantFill", [], {"value": "a", "shape": [1]}, expect=lambda: np.array(["a"], object)),
    Case(
        "ConstantFill",
        [X],
        {"value": 1, "dtype": DataType.FLOAT, "extra_shape": [4]},
        expect=lambda x: np.ones((3, 2, 4), np.float32),
    ),
    Case(
        "ConstantFill",
        [int64(2, 0)],
        {"value": True, "dtype": DataType.BOOL, "input_as_shape": True},
        expect=lambda x: np.ones((2, 0), bool),
    ),
    Case("ConstantFill", [X, int32(9)], expect=lambda x, element: np.full((3, 2), 9, np.int32)),
    *(
        Case(
            f"GivenTensor{kind}Fill",
            [],
            {"values": values, "shape": [2, 1]},
            expect=lambda v=values: v[:, None],
        )
        for kind, values in GIVEN.items()
    ),
    Case("GivenTensorFill", [], {"values": [2], "shape": []}, expect=lambda: np.float32(2)),
    Case("GivenTensorFill", [], {"values": [], "shape": [0, 2]}, expect=lambda: np.zeros((0, 2), np.float32)),
    Case(
        "GivenTensorByteStringToUInt8Fill",
        [],
        {"values": [b"\x00\xff\x80a"], "shape": [2, 2]},
        expect=lambda: np.uint8([[0, 255], [128, 97]]),
    ),
    *(
        Case(name, inputs, arguments)
        for name in ("UniformFill", "UniformIntFill", "GaussianFill", "XavierFill")
        for inputs, arguments in (([], {"shape": [4, 3]}), ([X], {}))
    ),
    Case("MSRAFill", [], {"shape": [4, 3, 2]}),
    Case("UniformFill", [X, np.float32(-3), np.float32(-1)]),
    Case("UniformIntFill", [X, int32(-3), int32(70)]),
    Case("UniqueUniformFill", [], {"shape": [2, 3], "min": -5, "max": 5}),
    Case(
        "UniqueUniformFill", [int64(4), rows(int32(1, 3, 99))], {"input_as_shape": True, "min": 0, "max": 9}
    ),
]
