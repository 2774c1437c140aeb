"""One ONNX node as a registered operator: its name here, and older opsets' forms brought up to date."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import numpy as np

from layermodel.graph.types import STRING
from layermodel.interop.importing import Draft, Unsupported
from layermodel.interop.onnx.tensors import dtype_of
from layermodel.ops import OPERATORS
from layermodel.ops.data_types import data_type_for_dtype

# These mean here what they mean in ONNX. Any other is `Onnx` and its name, even if its own name exists too.
_SAME = "Abs Cos Elu Erf Exp Flatten Floor IsNaN LeakyRelu Log Log1p Loop Not Relu Scan Sigmoid Sign Sin Size"
_NAMES = {name: name for name in f"{_SAME} Softplus Softsign Sqrt Tanh Transpose".split()} | {
    "Constant": "TensorFill",
    "Identity": "Copy",
    "If": "Branch",
    "Neg": "Negative",
    "RandomNormalLike": "OnnxRandomNormal",
    "RandomUniformLike": "OnnxRandomUniform",
    "Scatter": "OnnxScatterElements",
    "Upsample": "OnnxResize",
}
_ARGUMENT_NAMES = {"perm": "axes", "then_branch": "then_net", "else_branch": "else_net"}
# Attributes of older opsets that newer ones take as further inputs, in this order.
_NOW_INPUTS = {
    "Pad": ["pads"],
    "Slice": ["starts", "ends", "axes"],
    "Split": ["split"],
    "Squeeze": ["axes"],
    "TopK": ["k"],
    "Unsqueeze": ["axes"],
} | {name.removeprefix("Onnx"): ["axes"] for name in OPERATORS if name.startswith("OnnxReduce")}
# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
_WITHOUT_EFFECT = {"saturate", "round_mode", "output_sequence"}


@dataclass
class Call:
    """A node while it is translated. `version` is the opset in which its operator last changed."""

    draft: Draft
    version: int
    op_type: str
    inputs: list[str]
    outputs: list[str]
    arguments: dict[str, Any]

    def constant(self, value: Any, dtype: Any) -> str:
        return self.draft.constant(np.asarray(value, dtype))


def operator_for(kind: str) -> str | None:
    name = _NAMES.get(kind, f"Onnx{kind}")
    return name if name in OPERATORS else None


def update(kind: str, call: Call) -> None:
    """Rewrite the call in its operator's terms. Whatever the operator would not understand is refused."""
    given = call.arguments
    call.inputs += [
        call.constant(given.pop(key), np.int64) for key in _NOW_INPUTS.get(kind, ()) if key in given
    ]
    for key in given.keys() & {"to", "dtype", "softmax_precision"}:
        if (dtype := dtype_of(given[key])) == STRING:
            raise Unsupported("conversion to text")
        given[key] = int(data_type_for_dtype(dtype))
    if kind in _SPECIAL:
        _SPECIAL[kind](call)
    seed = given.pop("seed") if "seed" in given and kind != "MurmurHash3" else None
    call.arguments = {_ARGUMENT_NAMES.get(k, k): v for k, v in given.items() if k not in _WITHOUT_EFFECT}
    operator = OPERATORS[call.op_type]
    if "opset" in operator.signature.parameters:
        call.arguments["opset"] = call.version
    for key, value in call.arguments.items():
        parameter = operator.signature.parameters.get(key)
        choices = (
            get_args(parameter.annotation)
            if parameter and get_origin(parameter.annotation) is Literal
            else ()
        )
        if key not in (operator.argument_names or ()) or (choices and value not in choices):
            raise Unsupported(f"attribute {key} = {value!r:.60}")
    if "" in call.inputs and "absent" not in operator.signature.parameters:
        raise Unsupported("a skipped input")
    if seed is not None:
        call.arguments["random_seed"] = int(np.float32(seed).view(np.uint32))


def _constant(call: Call) -> None:
    if len(call.arguments) != 1:
        raise Unsupported("not exactly one value")
    key, value = call.arguments.popitem()
    dtypes = {"value": None, "value_float": np.float32, "value_int": np.int64, "value_string": STRING}
    call.arguments["value"] = np.asarray(value, dtypes[key.removesuffix("s")])


def _dropout(call: Call) -> None:
    ratio, is_test = call.arguments.pop("ratio", 0.5), call.arguments.pop("is_test", call.version > 6)
    if not is_test:
        call.inputs += [call.constant(ratio, np.float32), call.constant(True, np.bool_)]


def _batch_normalization(call: Call) -> None:
    call.arguments.pop("is_test", None)
    if call.version < 14 and len(call.outputs) > 1:
        raise Unsupported("training mode before opset 14")


def _resize(call: Call) -> None:
    given = call.arguments
    if "height_scale" in given:
        given["scales"] = [1, 1, given.pop("height_scale"), given.pop("width_scale")]
    if "scales" in given:
        call.inputs.append(call.constant(given.pop("scales"), np.float32))
    if call.version < 11:
        call.inputs.insert(1, "")
        given.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        if given.get("mode") == "bilinear":
            given["mode"] = "linear"


def _roi_align(call: Call) -> None:
    if call.version < 16:
        call.arguments["coordinate_transformation_mode"] = "output_half_pixel"


def _split(call: Call) -> None:
    if call.arguments.pop("num_outputs", len(call.outputs)) != len(call.outputs):
        raise Unsupported("num_outputs is not the number of outputs")


def _loop(call: Call) -> None:
    limit, go_on, *carried = [*call.inputs, "", ""][: max(len(call.inputs), 2)]
    body = call.arguments["body"]
    if not go_on:  # the body's condition is then ignored
        go_on = call.constant(True, np.bool_)
        body.outputs[:1] = [go_on]
    call.inputs = [limit or call.constant(np.iinfo(np.int64).max, np.int64), go_on, *carried]
    call.arguments["carried"] = len(carried)


def _scan(call: Call) -> None:
    if call.version < 9:
        raise Unsupported("the batched form of opset 8")
    call.arguments["carried"] = len(call.inputs) - call.arguments["num_scan_inputs"]


def _label_encoder(call: Call) -> None:
    given = call.arguments
    kinds: dict[str, Any] = {
        "int64": (np.int64, -1),
        "float": (np.float32, -0.0),
        "string": (STRING, "_Unused"),
    }

    def table(side: str) -> Any:
        for kind, (dtype, _) in kinds.items():
            if f"{side}_{kind}s" in given:
                return np.asarray(given[f"{side}_{kind}s"], dtype)
        if f"{side}_tensor" not in given:
            raise Unsupported(f"no {side}")
        return given[f"{side}_tensor"]

    keys, values = table("keys"), table("values")
    kind = {"f": "float", "O": "string"}.get(values.dtype.kind, "int64")
    default = given.get("default_tensor", given.get(f"default_{kind}", kinds[kind][1]))
    call.inputs += [call.constant(keys, None), *(call.constant(x, values.dtype) for x in (values, default))]
    given.clear()


_SPECIAL: dict[str, Callable[[Call], Any]] = {
    "BatchNormalization": _batch_normalization,
    "Constant": _constant,
    "Dropout": _dropout,
    "Gemm": lambda call: call.arguments.pop("broadcast", None),
    "LabelEncoder": _label_encoder,
    "Loop": _loop,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Scan": _scan,
    "Split": _split,
    "Upsample": _resize,
}
