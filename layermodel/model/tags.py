"""Tags, which label layers and keep them out of some nets."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import ClassVar

from layermodel.errors import ArgumentError

_blocks: ContextVar[tuple[tuple[str, ...], ...]] = ContextVar("tag_blocks", default=())


class InstantiationContext:
    """The kinds of net that a layer can be asked to add its operators to."""

    TRAINING = "training"
    EVAL = "eval"
    PREDICTION = "prediction"
    ACCUMULATE_PRED = "accumulate_pred"


class Tags(ContextDecorator):
    """Tags every layer that is made inside the `with` block or the decorated function.

    The four `EXCLUDE_FROM_*` tags leave a layer out of that net. `CPU_ONLY` keeps a layer on the CPU when
    its net runs on a GPU, and `PREFER_GPU` takes that back for one layer. Any other string is a label,
    which the instantiator's `include_tags` can select.
    """

    EXCLUDE_FROM_TRAIN = "exclude_from_train"
    EXCLUDE_FROM_EVAL = "exclude_from_eval"
    EXCLUDE_FROM_PREDICTION = "exclude_from_prediction"
    EXCLUDE_FROM_ACCUMULATE_PRED = "exclude_from_accumulate_pred"

    TRAIN_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]
    EVAL_ONLY: ClassVar = [EXCLUDE_FROM_PREDICTION, EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_ACCUMULATE_PRED]
    PREDICTION_ONLY: ClassVar = [EXCLUDE_FROM_TRAIN, EXCLUDE_FROM_EVAL, EXCLUDE_FROM_ACCUMULATE_PRED]

    PREPROCESSING = "preprocessing"
    HANDLE_AS_SPARSE_LAYER = "handle_as_sparse_layer"
    PREFER_GPU = "prefer_gpu"
    CPU_ONLY = "cpu_only"
    LOCAL = "local"
    SPARSE_SHARDED = "sparse_sharded"
    SPARSE_DONT_SHARD = "sparse_dont_shard"
    HOGWILD_DENSE = "hogwild_dense"
    EMPTY_TAG = "empty_tag"
    PREDICTION_SCHEMA = "prediction_schema"
    FEATURE_TRANSFORM = "feature_transform"
    FEATURE_TRANSFORM_SCHEMA = "feature_transform_schema"
    COMPONENT = "component:"
    PIPELINE = "pipeline:"
    EXTRA_INFO = "extra_info:"

    def __init__(self, tags: str | Iterable[str]) -> None:
        self.tags = tag_list(tags)

    def __enter__(self) -> Tags:
        _blocks.set((*_blocks.get(), tuple(self.tags)))
        return self

    def __exit__(self, *exception: object) -> None:
        _blocks.set(_blocks.get()[:-1])


class TagContext:
    """`TagContext.current().tags` lists the tags of the enclosing `Tags` blocks, outermost first."""

    def __init__(self, tags: Iterable[str] = ()) -> None:
        self.tags = list(tags)

    @staticmethod
    def current() -> TagContext:
        """The tags that a layer made here would get."""
        return TagContext(tag for block in _blocks.get() for tag in block)


EXCLUDED_BY = {
    InstantiationContext.TRAINING: Tags.EXCLUDE_FROM_TRAIN,
    InstantiationContext.EVAL: Tags.EXCLUDE_FROM_EVAL,
    InstantiationContext.PREDICTION: Tags.EXCLUDE_FROM_PREDICTION,
    InstantiationContext.ACCUMULATE_PRED: Tags.EXCLUDE_FROM_ACCUMULATE_PRED,
}


def tag_list(tags: str | Iterable[str] | None) -> list[str]:
    if tags is None:
        return []
    listed = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else list(tags)
    if not all(isinstance(tag, str) for tag in listed):
        raise ArgumentError(f"Tags are a string or a flat list of strings, not {tags!r}.")
    return listed
