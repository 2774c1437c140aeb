"""How much a model file may ask for."""

import math
from collections.abc import Sequence
from pathlib import Path

from layermodel.errors import FormatError
from layermodel.graph.types import DType

MAX_DEPTH = 16  # of branches, loops and functions within one another
MAX_NODES = 200_000  # once functions are written out
MAX_FILLED_BYTES = 1 << 28  # of a tensor that a file describes without holding its elements
MAX_AXES = 32
MAX_MESSAGE_BYTES = (1 << 31) - 1  # protobuf's own limit


def require_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise FormatError(
            f"The model has more than {MAX_NODES} nodes, counting each function call. Import it in parts."
        )


def require_size(name: str, dtype: DType, shape: Sequence[int], available: int) -> int:
    """The number of elements, unless they would take more bytes than are `available`."""
    # NumPy refuses an empty array too if its other sizes overflow.
    if len(shape) > MAX_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 59:
        raise FormatError(f"Tensor {name!r} has the impossible shape {list(shape)!r:.200}. Export it again.")
    count = math.prod(shape)
    if count * dtype.itemsize > available:
        raise FormatError(
            f"Tensor {name!r} declares the shape {list(shape)}, which takes {count * dtype.itemsize} bytes, "
            f"but there are only {available} for it. The file is damaged: export it again."
        )
    return count


def inside(folder: Path, relative: str) -> Path:
    """The file that a model refers to. It must lie in the model's folder, also after links are followed."""
    try:
        path = (folder / relative).resolve()
        is_file = path.is_relative_to(folder.resolve()) and path.is_file()
    except (OSError, RuntimeError, ValueError):
        is_file = False
    if not is_file:
        raise FormatError(
            f"The model keeps data in {relative!r:.200}, which is no file inside its folder {folder}. "
            "Copy the model and its data into one folder."
        )
    return path
