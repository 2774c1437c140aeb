"""Normalizers: objects that add a normalisation layer, and that a `with` block can publish by name."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from layermodel.model import LayerModelHelper
from layermodel.model.named_context import NamedContext
from layermodel.schema import Scalar


class Normalizer:
    """Adds a normalisation layer when called as `normalizer(model, record)`. Subclasses define `_run`."""

    def __call__(self, model: LayerModelHelper, record: Scalar) -> Any:
        return self._run(model, record)

    def _run(self, model: LayerModelHelper, record: Scalar) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _run(self, model, record).")


@dataclass
class BatchNormalizer(Normalizer):
    """Adds a `BatchNormalization` layer."""

    momentum: float
    scale_init_value: float = 1.0

    def _run(self, model: LayerModelHelper, record: Scalar) -> Any:
        return model.BatchNormalization(
            record, momentum=self.momentum, scale_init_value=self.scale_init_value
        )


@dataclass
class LayerNormalizer(Normalizer):
    """Adds a `LayerNormalization` layer."""

    epsilon: float
    use_layer_norm_op: bool = True
    scale_init_value: float = 1.0

    def _run(self, model: LayerModelHelper, record: Scalar) -> Any:
        return model.LayerNormalization(
            record,
            epsilon=self.epsilon,
            use_layer_norm_op=self.use_layer_norm_op,
            scale_init_value=self.scale_init_value,
        )


class NormalizerContext(NamedContext):
    """`NormalizerContext.current()` reads what `UseNormalizer` has published."""

    kind = "normalizer"

    def has_normalizer(self, name: str) -> bool:
        """Whether an enclosing block has published that name."""
        return self._has(name)

    def get_normalizer(self, name: str) -> Any:
        """The normalizer published under that name, which must exist."""
        return self._get(name)


def UseNormalizer(normalizers: Any) -> AbstractContextManager[None]:
    """A block that publishes a dict of normalizers by name, or one as "DEFAULT"."""
    return NormalizerContext.use(normalizers)
