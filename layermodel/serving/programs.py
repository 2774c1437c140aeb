"""From a model to the program that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from layermodel.core import Net
from layermodel.graph import Array, Graph
from layermodel.runtime.program import Program

if TYPE_CHECKING:
    from layermodel.serving.saved_model import SavedModel


def program_for(model: SavedModel, precision: str = "float32", **options: Any) -> Program:
    net = Net(model.net)
    net.set_input_record(model.inputs)
    return Program(net, keep=[], precision=precision, constants=model.parameters, **options)


def graph_for(model: SavedModel, arrays: Sequence[Array]) -> Graph:
    """The model's simplified graph for batches like this one, which has an array per input leaf."""
    program = program_for(model)
    by_blob = {leaf.blob: array for leaf, array in zip(model.input_leaves, arrays)}
    return program.graph_for([by_blob[blob] for blob in program.inputs])
