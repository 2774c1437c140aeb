"""The linear maps that larger layers are made of."""

from collections.abc import Sequence

from layermodel.core import BlobReference, Net
from layermodel.layers._common import step, uniform
from layermodel.model import ModelLayer, OptimizerLike


class Linear:
    """The parameters `w_<name>` and `b_<name>` of a layer. Calling it maps the axes from `axis` on."""

    def __init__(
        self, layer: ModelLayer, name: object, inputs: int, outputs: int, optimizer: OptimizerLike | None
    ) -> None:
        self.w = layer.create_param(f"w_{name}", [outputs, inputs], uniform(inputs), optimizer)
        self.b = layer.create_param(f"b_{name}", [outputs], uniform(inputs), optimizer)

    def __call__(self, net: Net, x: BlobReference, axis: int = 1) -> BlobReference:
        return step(net, "FC", x, self.w, self.b, axis=axis)


def chain(
    layer: ModelLayer, width: int, sizes: Sequence[int], optimizer: OptimizerLike | None
) -> list[Linear]:
    widths = [width, *(layer.expect_positive("a size", size) for size in sizes)]
    return [Linear(layer, i, widths[i], widths[i + 1], optimizer) for i in range(len(sizes))]
