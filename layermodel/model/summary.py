"""A model at a glance: the table of `model.summary()` and the drawing of `model.picture()`."""

from collections.abc import Iterable
from typing import NamedTuple

from layermodel.core.pictures import Picture, Step, draw_steps
from layermodel.model.id_lists import describe
from layermodel.model.layer import ModelLayer
from layermodel.model.parameters import NoOptim

_OUTPUT_WIDTH = 48


class SummaryRow(NamedTuple):
    name: str
    type: str
    output: str
    parameters: int
    bytes: int


class Summary:
    """One row per layer. A shared parameter counts for its first user only."""

    def __init__(self, model_name: str, layers: Iterable[ModelLayer]) -> None:
        self.model_name = model_name
        self.rows: list[SummaryRow] = []
        self.trainable = 0
        seen: set[object] = set()
        for layer in layers:
            own = [param for param in layer.params if param.parameter not in seen]
            seen.update(param.parameter for param in own)
            self.trainable += sum(param.size for param in own if param.optimizer is not NoOptim)
            sizes = sum(param.size for param in own), sum(param.nbytes for param in own)
            self.rows.append(SummaryRow(layer.name, layer.get_type(), describe(layer.output_schema), *sizes))
        self.parameters = sum(row.parameters for row in self.rows)
        self.bytes = sum(row.bytes for row in self.rows)

    def __repr__(self) -> str:
        table = [("Layer", "Type", "Output row", "Parameters", "Memory")]
        for name, type, output, parameters, size in self.rows:
            short = output if len(output) <= _OUTPUT_WIDTH else output[: _OUTPUT_WIDTH - 3] + "..."
            table.append((name, type, short, *((f"{parameters:,}", _memory(size)) if size else ("", ""))))
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths)).rstrip()
            for row in table
        ]
        rule = "-" * len(lines[0])
        total = (
            f"{self.model_name}: {len(self.rows):,} layers, {self.parameters:,} parameters "
            f"({self.trainable:,} trainable), {_memory(self.bytes)} without optimizer state"
        )
        return "\n".join([lines[0], rule, *lines[1:], rule, total])


def draw_layers(layers: Iterable[ModelLayer]) -> Picture:
    steps, notes = [], {}
    for layer in layers:
        size = sum(param.size for param in layer.params)
        lines = [layer.get_type(), layer.name, *([f"{size:,} parameters"] if size else [])]
        inputs, outputs = (list(map(str, r.field_blobs())) for r in (layer.input_record, layer.output_schema))
        steps.append(Step(lines, inputs, [blob for blob in outputs if blob not in inputs]))
        for leaf in (*layer.input_record.all_scalars(), *layer.output_schema.all_scalars()):
            notes[str(leaf())] = describe(leaf)
    return draw_steps(steps, notes=notes)


def _memory(size: int) -> str:
    for unit, scale in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
