"""From a model to the program that runs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from layermodel.core import Net
from layermodel.runtime.program import Program

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel


def program_for(model: SavedModel, precision: str = "float32", **options: Any) -> Program:
    net = Net(model.net)
    net.set_input_record(model.inputs)
    return Program(net, keep=[], precision=precision, constants=model.parameters, **options)
