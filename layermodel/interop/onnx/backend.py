"""The functions of an `onnx.backend`, and those that open a model as a predictor or as nets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from layermodel.core import CUDA, Net
from layermodel.errors import DataError, FormatError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.interop import importing
from layermodel.interop.importing import Draft, Imported, InputShapes, finish
from layermodel.interop.onnx.files import ModelSource, opened, opened_archive, require_onnx
from layermodel.serving import Predictor
from layermodel.serving.predictor import Outputs
from layermodel.serving.storage import PathLike

if TYPE_CHECKING:
    from onnx import NodeProto

Feed = Mapping[str, Array] | Sequence[Array] | Array


def _draft(model: ModelSource, raw_values_dict: Mapping[str, bytes] | None = None) -> Draft:
    with opened(model, raw_values_dict) as contents:
        from layermodel.interop.onnx.conversion import to_draft

        return to_draft(contents)


def load(
    model: ModelSource,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    bypass: Iterable[str] = (),
    raw_values_dict: Mapping[str, bytes] | None = None,
    precision: str = "float32",
) -> Predictor:
    """Open an ONNX model, given as a path, as bytes or as a ModelProto. Its names are kept.

    `outputs` and `inputs` may name any values in it; only what lies between them is kept. `input_shapes`
    replaces declared shapes, with None or a name for a free size. Nodes of the operator types in `bypass`
    pass their one input on. A tensor whose `raw_data` is `__EXTERNAL` comes from `raw_values_dict`.
    """
    return finish(_draft(model, raw_values_dict), inputs, outputs, input_shapes, bypass).predictor(precision)


def to_nets(
    model: ModelSource,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    bypass: Iterable[str] = (),
    raw_values_dict: Mapping[str, bytes] | None = None,
) -> tuple[Net, Net]:
    """The model as a net that fills its weights and a net that predicts. The options are those of `load`."""
    return finish(_draft(model, raw_values_dict), inputs, outputs, input_shapes, bypass).nets()


onnx_graph_to_caffe2_net = to_nets


def describe(model: ModelSource, input_shapes: InputShapes | None = None) -> dict[str, Any]:
    """The types of inputs, outputs and other values, the operators, the weights and what is unsupported."""
    return importing.describe(_draft(model), input_shapes)


class Prepared:
    """A model that is ready to run, as `onnx.backend` has it."""

    def __init__(self, imported: Imported, device: str) -> None:
        if not supports_device(device):
            raise ModelError(f"The device {device!r} is not available. Use 'CPU', or 'CUDA' with PyTorch.")
        kind, _, number = device.upper().partition(":")
        if kind == "CUDA":
            option = imported.model.net.device_option
            option.device_type, option.device_id = CUDA, int(number or 0)
        self.predictor, self.nets = imported.predictor(), imported.nets

    def run(self, inputs: Feed = ()) -> Outputs:
        """Takes a dict, a list or one array. The outputs can be indexed by position or by name."""
        names = self.predictor.input_names
        if isinstance(inputs, Mapping):
            if extra := [name for name in inputs if name not in names]:
                advice = did_you_mean(extra[0], names) or " To feed a weight, name it in inputs=[...]."
                raise DataError(f"The model has no input {extra[0]!r}.{advice}")
            return self.predictor.run(inputs)
        return self.predictor.run([inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs))


def prepare(
    model: ModelSource,
    device: str = "CPU",
    raw_values_dict: Mapping[str, bytes] | None = None,
    **choices: Any,
) -> Prepared:
    """Check and convert a model. `choices` are `outputs`, `inputs`, `input_shapes` and `bypass` of `load`."""
    return Prepared(finish(_draft(model, raw_values_dict), **choices), device)


def prepare_zip_archive(file: PathLike | IO[bytes], device: str = "CPU", **choices: Any) -> Prepared:
    """`prepare` for a zip of the model, named `__MODEL_PROTO`, and of raw values by tensor name."""
    with opened_archive(file) as contents:
        from layermodel.interop.onnx.conversion import to_draft

        draft = to_draft(contents)
    return Prepared(finish(draft, **choices), device)


def run_model(model: ModelSource, inputs: Feed, device: str = "CPU", **options: Any) -> Outputs:
    """Prepare a model and run it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Feed,
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
) -> Outputs:
    """Run one node, by default in the newest opset. `outputs_info` is not needed: types are inferred."""
    require_onnx()
    from onnx import ValueInfoProto, helper

    from layermodel.interop.onnx.structure import NEWEST, domain_of

    names = [name for name in node.input if name]
    if isinstance(inputs, list | tuple) and len(inputs) == len(names):
        inputs = dict(zip(names, inputs))  # a node may read one value twice
    takes, gives = (
        [ValueInfoProto(name=name) for name in dict.fromkeys(side) if name] for side in (names, node.output)
    )
    opset = helper.make_opsetid(node.domain, opset_version or NEWEST.get(domain_of(node), 1))
    return run_model(
        helper.make_model(helper.make_graph([node], "node", takes, gives), opset_imports=[opset]),
        inputs,
        device,
    )


def supports_device(device: str) -> bool:
    """True for "CPU", and for "CUDA" or "CUDA:1" if PyTorch finds that GPU."""
    kind, _, number = device.upper().partition(":")
    if kind != "CUDA" or not (number or "0").isdecimal() or find_spec("torch") is None:
        return kind == "CPU"
    import torch

    return int(number or 0) < torch.cuda.device_count()


def is_compatible(model: ModelSource, device: str = "CPU", **options: Any) -> bool:
    """Whether `prepare` accepts the model."""
    try:
        prepare(model, device, **options)
    except (FormatError, ModelError):
        return False
    return True
