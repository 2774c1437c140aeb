"""`layermodel inspect`: what a model takes, gives and holds."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from layermodel.cli.export import in_bytes

if TYPE_CHECKING:
    from layermodel.serving import SavedModel
    from layermodel.serving.leaves import Leaf

_PARAMETERS_SHOWN = 20


def inspect(
    path: Annotated[Path, typer.Argument(help="A saved model, or a model in another framework's format.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show a model's inputs, outputs, operators and parameters."""
    from layermodel import interop

    loader = interop.loader_for(path)
    facts: dict[str, Any] = {"format": loader.name} | (
        loader.describe(path) if loader.describe else _facts(loader.load(path).model)
    )
    if as_json:
        typer.echo(json.dumps(facts, indent=1))
        return
    typer.echo(f"{path}: {loader.name}")
    for side in ("inputs", "outputs"):
        _section(side.capitalize(), [(x["name"], _type(x), x.get("feature", "")) for x in facts[side]])
    _section("Operators", [(name, str(count)) for name, count in facts["operators"].items()])
    _section(
        "Unsupported",
        [(what, _shortened(", ".join(nodes))) for what, nodes in facts.get("unsupported", {}).items()],
    )
    parameters = facts["parameters"]
    total = in_bytes(sum(parameter["bytes"] for parameter in parameters))
    rows = [(p["name"], _type(p), in_bytes(p["bytes"])) for p in parameters[:_PARAMETERS_SHOWN]]
    if parameters[_PARAMETERS_SHOWN:]:
        rows.append((f"and {len(parameters) - _PARAMETERS_SHOWN} smaller ones", "", ""))
    _section(f"Parameters ({len(parameters)} tensors, {total})", rows)
    _section("Metadata", [(key, _shortened(json.dumps(value))) for key, value in facts["metadata"].items()])


def _facts(model: SavedModel) -> dict[str, Any]:
    inputs = list(map(_leaf, model.input_leaves))
    if model.features is not None:
        for entry, raw in zip(inputs, model.features.inputs):
            entry["feature"] = model.features[raw.column].kind
    by_size = sorted(model.parameters.items(), key=lambda item: (-item[1].nbytes, item[0]))
    return {
        "inputs": inputs,
        "outputs": list(map(_leaf, model.output_leaves)),
        "operators": dict(Counter(op.type for op in model.net.op).most_common()),
        "parameters": [
            {"name": name, "dtype": _dtype(array.dtype), "shape": array.shape, "bytes": array.nbytes}
            for name, array in by_size
        ],
        "metadata": model.metadata,
    }


def _leaf(leaf: Leaf) -> dict[str, Any]:
    if not leaf.is_typed:
        return {"name": leaf.name, "dtype": None, "shape": None}
    shape = ["items" if leaf.lengths else "rows", *leaf.dtype.shape]
    return {"name": leaf.name, "dtype": _dtype(leaf.dtype.base), "shape": shape}


def _dtype(dtype: Any) -> str:
    return "string" if dtype.kind == "O" else str(dtype.name)


def _type(entry: dict[str, Any]) -> str:
    if not entry["dtype"] or entry["shape"] is None:
        return str(entry["dtype"] or "not declared")
    return f"{entry['dtype']} [{', '.join('?' if size is None else str(size) for size in entry['shape'])}]"


def _shortened(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:77]}..."


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    # Names come from the file, so control characters in them are shown rather than sent to the terminal.
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    if cells:
        widths = [max(map(len, column)) for column in zip(*cells)]
        typer.echo(f"\n{title}")
        for row in cells:
            typer.echo(("  " + "  ".join(map(str.ljust, row, widths))).rstrip())
