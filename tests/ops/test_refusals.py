"""Bad input gets one of the package's errors, which says what is wrong."""

import numpy as np
import pytest

from layermodel.core.wire import make_argument
from layermodel.errors import LayerModelError
from tests.ops.running import run
from tests.ops.samples import floats, int32, int64, rows

pytestmark = pytest.mark.usefixtures("executor")

TABLE, IDS, X = floats(3, 2), rows(int64(0, 1, 2)), rows(floats(3, 4))


@pytest.mark.parametrize(
    ("operator", "inputs", "arguments", "message"),
    [
        ("Gather", [TABLE, int64(3)], {}, "'x1' holds id 3 .* 3 rows"),
        ("Gather", [TABLE, int64(-1)], {}, "'x1' holds id -1"),
        ("Gather", [TABLE, floats(2)], {}, "must be integers"),
        ("BatchGather", [X, int32(4)], {}, "holds id 4"),
        ("CopyRowsToTensor", [TABLE, int64(3), floats(2)], {}, "holds id 3"),
        ("SparseLengthsSum", [TABLE, IDS, int32(1, 1)], {}, "'x2' adds up to 2, but there are 3"),
        ("SparseLengthsMax", [TABLE, IDS, int32(4, -1)], {}, "'x2' holds the length -1"),
        ("SparseLengthsSum", [TABLE, np.int64([[0], [1]]), int32(2)], {}, "ids must be a vector"),
        ("SparseLengthsWeightedSum", [TABLE, rows(floats(2)), IDS, int32(3)], {}, "'x1' is 2"),
        ("SparseLengthsWeightedSum", [TABLE, floats(1), int64(0, 1), int32(2)], {}, "must agree"),
        ("LengthsGather", [IDS, int32(1, 1), int32(0)], {}, "adds up to 2"),
        ("LengthsRangeFill", [int32(2, -1)], {}, "length -1"),
        ("MergeIdLists", [int32(3), IDS, int32(1, 2), IDS], {}, "must agree"),
        ("SparseToDenseMask", [IDS, floats(3), floats(1), int32(2)], {"mask": [1]}, "adds up to 2"),
        ("SparseToDenseMask", [IDS, floats(3), floats(1)], {"mask": [1, 1]}, "repeats a key"),
        ("SparseDropoutWithReplacement", [IDS, int32(2)], {"ratio": 0.5}, "adds up to 2"),
        ("SortedSegmentRangeMax", [TABLE, int32(0, 1, 0)], {}, "holds 0 at position 2. Sort"),
        ("UnsortedSegmentSum", [TABLE, int32(0, -1, 0)], {}, "holds -1"),
        ("OneHot", [IDS, int64(2)], {}, "'x0' holds 2 .* 2 classes"),
        ("SoftmaxWithLoss", [X, int32(0, 4, 1)], {}, "holds 4 .* 4 classes"),
        ("SoftmaxWithLoss", [X, floats(3)], {}, "must be integers"),
        ("SigmoidCrossEntropyWithLogits", [X, rows(floats(3, 1))], {}, "same shape"),
        ("DotProduct", [floats(3, 4), floats(4)], {}, "same shape"),
        ("Sum", [floats(3, 1), floats(1, 3)], {}, "same shape"),
        ("Add", [X, int32(1)], {}, "one element type"),
        ("Add", [X, floats(3)], {}, "do not broadcast"),
        ("Add", [X, floats(4)], {"broadcast": 1, "axis": 2}, "from axis 2"),
        ("FC", [X, floats(2, 5), floats(2)], {}, "inner sizes differ"),
        ("FC", [X], {}, "FC takes x, w, b"),
        ("Concat", [floats(3, 4), floats(2, 4)], {}, "cannot be joined on axis 1"),
        ("Split", [X], {"outputs": 3}, "cannot be cut into 3 parts"),
        ("Reshape", [X], {"shape": [5, -1]}, "cannot be reshaped"),
        ("Reshape", [X], {"shape": [-2, -6]}, "negative"),
        ("Squeeze", [X], {"dims": [1]}, "size is not 1"),
        ("Slice", [X], {"starts": [0, 3], "ends": [-1, 1]}, "cannot be cut"),
        ("Softmax", [X], {"axis": 2}, "no axis 2"),
        ("Softmax", [X], {"axis": 1.5}, "axis holds 1.5 where a whole number"),
        ("Scale", [X], {"scale": "2"}, "scale holds '2' where a number"),
        ("Scale", [IDS], {"scale": 0.5}, "0.5 does not fit int64"),
        ("Mod", [int32(1)], {"divisor": 2**40}, "does not fit int32"),
        ("Cast", [np.array(["1"], object)], {"to": 1}, "cannot be cast"),
        ("Cast", [X], {"to": "flaot"}, "Did you mean 'FLOAT'"),
        ("TopK", [X], {"k": 5}, "k is 5"),
        ("Dropout", [X], {"ratio": 1}, "ratio is 1"),
        ("IndexHash", [X], {"modulo": 5}, "int32 or int64"),
        ("IndexHash", [IDS], {"modulo": 0}, "modulo is 0"),
        ("Bucketize", [X], {"boundaries": [1, 0]}, "out of order"),
        ("ConstantFill", [], {"shape": [-1]}, "negative size"),
        ("ConstantFill", [], {"value": 2**40, "dtype": 2}, "does not fit int32"),
        ("GivenTensorFill", [], {"values": [1, 2], "shape": [3]}, "2 values"),
        ("UniformFill", [], {"min": 2, "max": 1}, "min is 2"),
        ("UniformIntFill", [X, int32(2), int32(1)], {}, "lower bound"),
        (
            "UniqueUniformFill",
            [int64(3), int32(1)],
            {"input_as_shape": 1, "min": 0, "max": 2},
            "not that many",
        ),
        ("Conv", [floats(1, 2, 3, 3), floats(1, 3, 2, 2)], {}, "on 2 channels"),
        ("Conv", [floats(1, 2, 3, 3), floats(1, 2, 4, 4)], {}, "larger than the image"),
        ("Conv", [floats(1, 2, 3, 3), floats(1, 2, 2, 2)], {"strid": 2}, "Did you mean 'stride'"),
        ("OnnxPad", [floats(3), int64(1, 1)], {"mode": "edges"}, "mode is 'edges'. Use one of"),
        ("TfSlice", [floats(3), int32(1), int32(3)], {}, "must end within axis 0"),
        ("MaxPool", [floats(1, 2, 3, 3)], {"kernel": 2, "order": "HWC"}, "order 'HWC'"),
    ],
)
def test_refusal(operator, inputs, arguments, message):
    with pytest.raises(LayerModelError, match=message):
        run(operator, *inputs, **arguments)


def test_one_item_stands_for_a_list_and_a_whole_float_for_an_integer():
    assert run("ExpandDims", X, dims=1).shape == (3, 1, 4)
    assert run("ReduceSum", X, axes=0.0, keepdims=0).shape == (4,)


def test_a_stored_argument_is_ignored_only_if_it_cannot_change_the_result():
    x = floats(3, 3)
    assert run("BatchGather", x, int64(0, 1), arg=[make_argument("match_outer", 0)]).shape == (3, 2)
    assert run("Relu", x, arg=[make_argument("ws_nbytes_limit", 9)]).shape == (3, 3)
    with pytest.raises(LayerModelError, match="does not support match_outer=1"):
        run("BatchGather", x, int64(0, 1, 2), arg=[make_argument("match_outer", 1)])
    with pytest.raises(LayerModelError, match="does not support axis_str='N'"):
        run("Add", x, floats(3), broadcast=1, arg=[make_argument("axis_str", "N")])
