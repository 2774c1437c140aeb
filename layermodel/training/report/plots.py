"""The report's plots, as SVG. They hold no text of the user's, which Matplotlib might read as maths."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from layermodel.graph import Array

_BLUE, _GREY = "#2563eb", "#9ca3af"


def curve(epochs: Sequence[float], values: Sequence[float], best: int | None) -> str:
    figure, axes = _axes("epoch")
    axes.plot(epochs, values, color=_BLUE, marker="o", markersize=3)
    if best is not None:
        axes.axvline(epochs[best], color=_GREY, linestyle="--")
    return _address(figure)


def calibration(predicted: Array, actual: Array) -> str:
    figure, axes = _axes("mean score")
    ends = [min(*predicted, *actual), max(*predicted, *actual)]
    axes.plot(ends, ends, color=_GREY, linestyle="--")
    axes.plot(predicted, actual, color=_BLUE, marker="o", markersize=4)
    axes.set_ylabel("mean label")
    return _address(figure)


def _axes(across: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.9, 2.8))
    axes = figure.add_axes((0.19, 0.17, 0.78, 0.78))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb")
    axes.set_xlabel(across)
    return figure, axes


def _address(figure: Figure) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "layermodel"}):  # equal models get equal reports
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
