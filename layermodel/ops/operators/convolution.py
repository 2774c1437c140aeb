"""Operators that slide a window over images of any rank.

`kernel`, `stride`, `dilation` and `pad` apply to all spatial axes. Their plurals give one number per axis
(`pads`: all starts, then all ends), as do `kernel_h`, `kernel_w`, `pad_t` and so on in two dimensions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from layermodel import ops
from layermodel.graph import Size
from layermodel.ops import Value, operator
from layermodel.ops.operands import channel_axis
from layermodel.ops.windows import Window, average_pool, convolve, max_pool

_SIDES = {"kernel": "hw", "stride": "hw", "dilation": "hw", "pad": "tlbr"}
_WINDOW_ARGUMENTS = (
    "legacy_pad",
    *(
        name + ending
        for name, sides in _SIDES.items()
        for ending in ("", "s", *(f"_{side}" for side in sides))
    ),
)
_SAME, _ROUND_UP = 2, 3  # values of legacy_pad


def _window(arguments: Mapping[str, Any], spatial: Sequence[Size], kernel: Sequence[Size]) -> Window:
    def per_axis(name: str, defaults: Sequence[Size]) -> list[int]:
        numbers = arguments.get(f"{name}s") or [arguments.get(name, default) for default in defaults]
        if len(spatial) == 2 and len(numbers) == len(_SIDES[name]):
            numbers = [arguments.get(f"{name}_{side}", n) for side, n in zip(_SIDES[name], numbers)]
        return list(map(int, numbers))

    ones, zeros = [1] * len(spatial), [0] * (2 * len(spatial))
    window = Window(
        per_axis("kernel", kernel),
        per_axis("stride", ones),
        per_axis("dilation", ones),
        per_axis("pad", zeros),
    )
    if arguments.get("legacy_pad") == _SAME:
        return window.padded_to_same(spatial)
    return replace(window, ceil=arguments.get("legacy_pad") == _ROUND_UP)


@operator(more_arguments=_WINDOW_ARGUMENTS)
def Conv(
    x: Value, w: Value, b: Value | None = None, *, order: str = "NCHW", group: int = 1, **window: Any
) -> Value:
    """The cross-correlation with M filters, whose channels lie where those of x do, plus b [M]."""
    channels = channel_axis(x, order)
    x, w = ops.move_axis(x, channels, -1), ops.move_axis(w, channel_axis(w, order), -1)
    y = convolve(x, w, _window(window, x.shape[1:-1], w.shape[1:-1]), group)
    return ops.move_axis(y if b is None else y + ops.reshape(b, w.shape[:1]), -1, channels)


def _pooled(x: Value, order: str, whole: bool, arguments: Mapping[str, Any]) -> tuple[Value, Window]:
    x = ops.move_axis(x, channel_axis(x, order), -1)
    spatial = x.shape[1:-1]
    return x, _window({} if whole else arguments, spatial, spatial if whole else [0] * len(spatial))


@operator(more_arguments=_WINDOW_ARGUMENTS)
def MaxPool(x: Value, *, order: str = "NCHW", global_pooling: bool = False, **window: Any) -> Value:
    """The maximum of each window, or of the whole image."""
    return ops.move_axis(max_pool(*_pooled(x, order, global_pooling, window)), -1, channel_axis(x, order))


@operator(more_arguments=_WINDOW_ARGUMENTS)
def AveragePool(
    x: Value,
    *,
    order: str = "NCHW",
    global_pooling: bool = False,
    count_include_pad: bool = False,
    **window: Any,
) -> Value:
    """The mean of each window, or of the whole image. Padding counts only if `count_include_pad`."""
    y = average_pool(*_pooled(x, order, global_pooling, window), bool(count_include_pad))
    return ops.move_axis(y, -1, channel_axis(x, order))
