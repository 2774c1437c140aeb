"""What a model takes, gives and holds, also if it cannot run here."""

from collections import Counter
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.core.tracing import PRIVATE_RANDOM_STEP, Tracer
from layermodel.errors import LayerModelError, ModelError
from layermodel.graph import Graph, Size, Type, Value, sizes
from layermodel.interop.importing.draft import Draft, TensorSpec
from layermodel.interop.importing.selection import InputShapes, Selection, select


def describe(draft: Draft, input_shapes: InputShapes | None = None) -> dict[str, Any]:
    """Plain data. `values` holds the type of each intermediate value, with sizes in terms of the inputs'.

    A value whose type could not be inferred has the `problem` too, and the type that the file declares.
    """
    chosen = select(draft, input_shapes=input_shapes)
    # What the file says of intermediate values need not hold for the caller's shapes.
    specs, problems = _inferred(draft, chosen, {} if input_shapes else draft.declared)
    read = {name for step in chosen.steps for name in step.op.input}
    weights = sorted(read.intersection(draft.weights), key=lambda name: (-draft.weights[name].nbytes, name))
    nodes = dict.fromkeys(step.source for step in chosen.steps if step.op.type != "TensorFill")
    return {
        "inputs": [_entry(name, spec) for name, spec in chosen.inputs.items()],
        "outputs": [_entry(name, specs.get(name, TensorSpec())) for name in chosen.outputs],
        "values": [
            _entry(name, specs[name]) | ({"problem": problems[name]} if name in problems else {})
            for step in chosen.steps
            for name in step.op.output
        ],
        "operators": dict(Counter(source.kind for source in nodes).most_common()),
        "parameters": [_entry(name, specs[name]) | {"bytes": draft.weights[name].nbytes} for name in weights],
        "unsupported": chosen.unsupported(),
        "metadata": {"imported_from": draft.source},
    }


def _entry(name: str, spec: TensorSpec) -> dict[str, Any]:
    dtype = None if spec.dtype is None else "string" if spec.dtype.kind == "O" else spec.dtype.name
    return {"name": name, "dtype": dtype, "shape": None if spec.shape is None else list(spec.shape)}


def _inferred(
    draft: Draft, chosen: Selection, declared: dict[str, TensorSpec]
) -> tuple[dict[str, TensorSpec], dict[str, str]]:
    """Traces with sizes that have no value. Where that says too little, the file's word is taken."""
    graph = Graph()
    named: dict[str, Size] = {}

    def as_size(size: int | str | None, label: str) -> Size:
        return (
            size if isinstance(size, int) else named.setdefault(size or label, sizes.unknown(size or label))
        )

    def read(name: str) -> Value:
        if name in draft.weights:
            return ops.constant(draft.weights[name])
        if name == PRIVATE_RANDOM_STEP:
            return graph.add_input(name, Type(np.int64, [1]))
        dtype, shape = chosen.inputs.get(name) or declared.get(name) or TensorSpec()
        if dtype is None or shape is None:
            raise ModelError(f"The type of {name!r} is unknown.")
        return graph.add_input(name, Type(dtype, [as_size(n, f"{name}[{i}]") for i, n in enumerate(shape)]))

    tracer = Tracer(graph, read)
    for name, spec in chosen.inputs.items():  # first, so that other sizes are expressed by theirs
        if spec.dtype is not None and spec.shape is not None:
            tracer.blob(name)
    specs = {name: TensorSpec(array.dtype, array.shape) for name, array in draft.weights.items()}
    problems: dict[str, str] = {}
    for step in chosen.steps:
        specs |= {name: declared.get(name, TensorSpec()) for name in step.op.output}
        try:
            if not step.problems:
                tracer.add(step.op)
        except LayerModelError as error:  # such as a convolution over an image of unknown size
            problems |= dict.fromkeys(step.op.output, str(error))
    for name, value in tracer.blobs.items():
        specs[name] = TensorSpec(value.dtype, tuple(n if isinstance(n, int) else str(n) for n in value.shape))
    return specs | chosen.inputs, problems
