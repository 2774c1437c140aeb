"""Gradient clipping."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from layermodel.core import BlobReference, GradientSlice, Net
from layermodel.core.backward import Gradient
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, ModelError
from layermodel.model.modifier import NetModifier
from layermodel.modifiers.blobs import as_list, each_on_its_device


@dataclass(eq=False)
class GradientClipping(NetModifier):
    """Limits each parameter's gradient on its own. Add it with `model.add_post_grad_net_modifiers`.

    - "by_norm": g *= T / |g| if |g| > T, in the "l2_norm" (Euclidean) or "l1_norm". T is `clip_threshold`,
      times the parameter's present norm with `use_parameter_norm`. `compute_norm_ratio` puts |g| / |w| into
      the blob `<parameter>_norm_ratio`.
    - "by_value": each element is kept between `clip_min` and `clip_max`.

    A table's gradient is clipped after the rows of each id are summed, and its norm is that of the touched
    rows. `blobs_to_include` and `blobs_to_exclude` name parameters; by default all are clipped.
    """

    BY_NORM: ClassVar[str] = "by_norm"
    BY_VALUE: ClassVar[str] = "by_value"
    L1_NORM: ClassVar[str] = "l1_norm"
    L2_NORM: ClassVar[str] = "l2_norm"

    grad_clip_method: str
    clip_norm_type: str = L2_NORM
    clip_threshold: float = 0.1
    use_parameter_norm: bool = False
    compute_norm_ratio: bool = False
    clip_max: float = 1
    clip_min: float = -1
    blobs_to_include: Sequence[Blob] | None = None
    blobs_to_exclude: Sequence[Blob] | None = None

    def __post_init__(self) -> None:
        for name, a, b in (
            ("grad_clip_method", self.BY_NORM, self.BY_VALUE),
            ("clip_norm_type", self.L1_NORM, self.L2_NORM),
        ):
            if getattr(self, name) not in (a, b):
                raise ModelError(f"GradientClipping: {name} is {getattr(self, name)!r}. Use {a!r} or {b!r}.")
        if not self.clip_threshold > 0:
            raise ModelError(
                f"GradientClipping: clip_threshold is {self.clip_threshold}. It must be above 0."
            )
        if not self.clip_min <= self.clip_max:
            raise ModelError(
                f"GradientClipping: clip_min is {self.clip_min}. Keep it below clip_max, {self.clip_max}."
            )

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[Any, Message] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        if grad_map is None:
            raise ArgumentError(
                "GradientClipping needs grad_map. Pass what net.AddGradientOperators returned."
            )
        included = grad_map if self.blobs_to_include is None else as_list(self.blobs_to_include)
        excluded = set(map(net.GetBlobRef, as_list(self.blobs_to_exclude or [])))
        for param, device in each_on_its_device(net, dict.fromkeys(included), blob_to_device):
            if param in grad_map and param not in excluded:
                with device:
                    self._clip(net, param, grad_map[param])

    def _clip(self, net: Net, param: BlobReference, grad: Gradient) -> None:
        blobs = [grad.values, grad.indices] if isinstance(grad, GradientSlice) else [grad]
        values, *ids = map(BlobReference, blobs)
        if self.grad_clip_method == self.BY_VALUE:
            net.ClipGradientByValue([values, *ids], values, min=self.clip_min, max=self.clip_max)
        else:
            net.ClipGradientByNorm(
                [param, values, *ids],
                [values, param + "_norm_ratio"] if self.compute_norm_ratio else values,
                threshold=self.clip_threshold,
                p=1 if self.clip_norm_type == self.L1_NORM else 2,
                relative=self.use_parameter_norm or None,
            )
