"""The PyTorch executor: nets on CUDA devices, with parts of them on the CPU if they ask for it."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec

from layermodel.errors import ModelError
from layermodel.graph import Array, Graph

INSTALL = "pip install 'layermodel[torch]'"


def build(
    graph: Graph, precision: str, compiles: bool = True, simulated: bool = False
) -> Callable[[tuple[Array, ...]], Mapping[str, Array] | None]:
    """Unless it `compiles`, each node runs its array implementation.

    If `simulated`, PyTorch's CPU device stands in for each GPU, and takes a net that names none.
    """
    for package in ("torch", "array_api_compat"):
        if find_spec(package) is None:
            raise ModelError(f"Running on a GPU needs the package {package}. Install it with: {INSTALL}")
    from layermodel.runtime.cuda.executable import PlacedExecutable

    return PlacedExecutable(graph, precision, compiles, simulated)
