"""Pictures of graphs: DOT text, and SVG through Graphviz."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from layermodel.errors import ModelError

_LONGEST_LINE = 80  # characters of a label
_MOST_SHOWN_UNASKED = 600  # nodes; laying out more would hold up a notebook for many seconds
_STEP_STYLE = 'shape=box, style="rounded,filled", fillcolor="#dbe9f6", color="#5b87b0"'
_DATA_STYLE = "shape=plaintext, height=0.2"


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing, which notebooks show inline. `dot` is its source in Graphviz's language."""

    dot: str
    node_count: int

    def svg(self) -> str:
        try:
            import graphviz
        except ImportError:
            raise ImportError("Pictures need the viz extra. Run `pip install 'layermodel[viz]'`.") from None
        try:
            return str(graphviz.Source(self.dot).pipe(format="svg", encoding="utf-8"))
        except graphviz.ExecutableNotFound:
            raise ImportError(
                "Pictures need Graphviz's program `dot`. Run `apt install graphviz`, "
                "`brew install graphviz` or `winget install graphviz`."
            ) from None

    def save(self, path: str | PathLike[str]) -> None:
        """Write an `.svg` or a `.dot` file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".dot"):
            raise ModelError(f"A picture cannot be saved as {str(path)!r}. End the name in .svg or .dot.")
        Path(os.path.expanduser(path)).write_text(
            self.svg() if suffix == ".svg" else self.dot, encoding="utf-8"
        )

    def svg_if_cheap(self) -> str | None:
        """For the `_repr_svg_` of what can also be shown as text: None if too large or Graphviz is absent."""
        try:
            return self.svg() if self.node_count <= _MOST_SHOWN_UNASKED else None
        except ImportError:
            return None

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Picture of {self.node_count} nodes>"


class Box(NamedTuple):
    """A node: its lines of text, and whether it computes something or is data."""

    lines: Sequence[str]
    is_step: bool


class Step(NamedTuple):
    """An operator or a layer: its lines of text, and the blobs that it reads and writes."""

    lines: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]


def draw_graph(boxes: Mapping[Hashable, Box], edges: Iterable[tuple[Hashable, Hashable]]) -> Picture:
    """Boxes joined by arrows, which name them by their keys."""
    number = {key: position for position, key in enumerate(boxes)}
    lines = [
        'node [fontname="Helvetica", fontsize=11]',
        'edge [color="#777777", arrowsize=0.6]',
        "ranksep=0.3",
        *(
            f"n{number[key]} [label={_label(box.lines)}, {_STEP_STYLE if box.is_step else _DATA_STYLE}]"
            for key, box in boxes.items()
        ),
        *(f"n{number[tail]} -> n{number[head]}" for tail, head in edges),
    ]
    return Picture("digraph G {\n" + "".join(f"  {line};\n" for line in lines) + "}\n", len(boxes))


def draw_steps(steps: Iterable[Step], notes: Mapping[str, str] | None = None) -> Picture:
    """Steps in running order, joined through their blobs. `notes` adds a line, such as a shape, to a blob."""
    boxes: dict[Hashable, Box] = {}
    edges: list[tuple[Hashable, Hashable]] = []
    latest: dict[str, Hashable] = {}  # a blob that is overwritten is drawn once for each value

    def add_blob(name: str) -> Hashable:
        latest[name] = key = len(boxes)
        boxes[key] = Box([name, notes[name]] if notes and name in notes else [name], is_step=False)
        return key

    for step in steps:
        key = len(boxes)
        boxes[key] = Box(step.lines, is_step=True)
        edges += [(latest[name] if name in latest else add_blob(name), key) for name in step.inputs]
        edges += [(key, add_blob(name)) for name in step.outputs]
    return draw_graph(boxes, edges)


def _label(lines: Iterable[str]) -> str:
    return '"' + "\\n".join(map(_escaped, lines)) + '"'


def _escaped(line: str) -> str:
    """Graphviz gives a meaning to backslashes, quotes and HTML entities, and SVG bars control characters."""
    line = line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 1]}…"
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
