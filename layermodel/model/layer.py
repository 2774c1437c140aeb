"""The base class of all layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from layermodel import schema
from layermodel.core import BlobReference, CurrentDeviceScope, NameScope, Net
from layermodel.core.blobs import auto_names
from layermodel.core.operator_defs import attributed_to, user_line
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.model import registry
from layermodel.model.devices import device_for, on_device
from layermodel.model.id_lists import describe, is_request_only_scalar, set_request_only
from layermodel.model.parameters import (
    Initializer,
    LayerParameter,
    LayerPsParam,
    OptimizerLike,
    RegularizerLike,
)
from layermodel.model.tags import InstantiationContext, TagContext, tag_list
from layermodel.schema import Field, Scalar, Struct

if TYPE_CHECKING:
    from layermodel.model.helper import LayerModelHelper


class ModelLayer:
    """A layer checks its input, creates its parameters and sets `output_schema` in its constructor.

    `add_ops` then adds its operators to each net. A subclass can be called as `model.<class name>(...)`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not _is_built_in(cls):
            registry.DEFINED[cls.__name__] = cls

    def __init__(
        self,
        model: LayerModelHelper,
        prefix: str,
        input_record: Any,
        predict_input_record_fields: str | Sequence[str] | None = None,
        tags: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        cls, known = type(self), [*registry.keywords_of(type(self))[0], "tags"]
        # A user's layer may keep settings in `kwargs`, so only its near misses are taken for mistakes.
        registry.refuse_keywords(
            cls,
            [key for key in kwargs if _is_built_in(cls) or (key not in known and did_you_mean(key, known))],
        )
        if not isinstance(input_record, Field) or not input_record.has_blobs():
            raise ArgumentError(
                f"Layer {cls.__name__} takes a record, such as a field of model.input_feature_schema or "
                f"another layer's output, not {input_record!r}. Group several with schema.Tuple(a, b)."
            )
        if not isinstance(prefix, str):
            raise ArgumentError(f"Layer {cls.__name__} got {prefix!r} as its name. Pass settings by keyword.")
        self.name = model.next_layer_name(prefix)
        self.model, self.kwargs = model, kwargs
        self.input_record = cast(Any, input_record)  # its fields are reached as attributes
        self.tags = {*tag_list(tags), *TagContext.current().tags}
        self.params: list[LayerParameter] = []
        self.source, self.device = user_line(), device_for(self.tags, CurrentDeviceScope())
        leaves = input_record.all_scalars()
        self.request_only = bool(leaves) and all(map(is_request_only_scalar, leaves))
        fields = tag_list(predict_input_record_fields)
        self.predict_input_record: Any = self.input_record[fields] if fields else self.input_record
        self._schemas: dict[str, Any] = {}
        self._blob_names: set[str] = set()
        self._exports_params = False

    @property
    def output_schema(self) -> Any:
        """The record that calling the layer returns. The constructor sets it, once."""
        if "output" not in self._schemas:
            raise self.error("its constructor must set output_schema.")
        return self._schemas["output"]

    @output_schema.setter
    def output_schema(self, record: Any) -> None:
        self._set_schema("output", record)
        if self.request_only:
            set_request_only(record)

    @property
    def predict_output_schema(self) -> Any:
        """The part of `output_schema` that the predict net computes; by default all."""
        return self._schemas.get("predict_output", self.output_schema)

    @predict_output_schema.setter
    def predict_output_schema(self, record: Any) -> None:
        if not schema.is_schema_subset(record, self.output_schema):
            raise self.error(f"predict_output_schema ({describe(record)}) must be part of output_schema.")
        self._set_schema("predict_output", record)

    @property
    def eval_output_schema(self) -> Any:
        """What the eval net computes; by default `output_schema`."""
        return self._schemas.get("eval_output", self.output_schema)

    @eval_output_schema.setter
    def eval_output_schema(self, record: Any) -> None:
        self._set_schema("eval_output", record)

    def error(self, problem: str) -> ModelError:
        """An error that names this layer, to be raised by the caller."""
        return ModelError(f"Layer {self.name!r} ({self.get_type()}): {problem}")

    def expect_scalar(self, record: Any) -> tuple[int, ...]:
        """The shape of one row of a record that must be a single typed blob."""
        if not isinstance(record, Scalar):
            raise self.error(
                f"it takes a Scalar, but got {describe(record)}. "
                "Pick one field, join several with Concat, or embed ids with SparseLookup."
            )
        if record.field_type().base.kind == "V":
            raise self.error(
                f"{str(record())!r} has no type. Wrap it: schema.Scalar((np.float32, shape), blob)."
            )
        return tuple(record.field_type().shape)

    def expect_vector(self, record: Any) -> int:
        """The width of a record that must hold one vector per row."""
        shape = self.expect_scalar(record)
        if len(shape) != 1:
            raise self.error(
                f"it takes one vector per row, but rows of {str(record())!r} have shape {list(shape)}. "
                "Declare it as (np.float32, (width,)), or reshape it with Flatten."
            )
        return shape[0]

    def expect_fields(self, record: Any, required: Sequence[str], optional: Sequence[str] = ()) -> None:
        """Require a Struct with these fields. Others are ignored, unless one looks like a misspelling."""
        names = [name for name, _ in record.get_children()] if isinstance(record, Struct) else []
        if missing := [name for name in required if name not in names]:
            raise self.error(
                f"it takes a Struct with the fields {', '.join(required)}, but {missing[0]!r} is not among "
                f"{describe(record)}."
            )
        absent = [name for name in optional if name not in names]
        for name in names:
            if name not in (*required, *optional) and (advice := did_you_mean(name, absent)):
                raise self.error(f"it has no use for the field {name!r}.{advice}")

    def expect_positive(self, argument: str, value: Any) -> int:
        """The value of an argument that must be a whole number of 1 or more."""
        if not isinstance(value, Integral) or int(value) < 1:
            raise self.error(f"{argument} is {value!r}. Use a whole number of 1 or more.")
        return int(value)

    def float_output(self, *shape: int, name: str = "output") -> Scalar:
        """A new float32 output whose rows have the given shape."""
        return Scalar((np.float32, shape), self.get_next_blob_reference(name))

    def inferred_output(self, name: str = "output") -> Scalar:
        """A new output that gets its type from the layer's operators, once the layer is added."""
        return Scalar(blob=self.get_next_blob_reference(name))

    def get_next_blob_reference(self, name: str) -> BlobReference:
        """A new blob named `<layer name>/<name>`."""
        candidates = auto_names(f"{self.name}/{name}")
        free = next(
            c for c in candidates if c not in self._blob_names and not self.model.net.BlobIsDefined(c)
        )
        self._blob_names.add(free)
        return BlobReference(free, self.model.net)

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int] | None,
        initializer: Initializer | None,
        optimizer: OptimizerLike | None,
        ps_param: LayerPsParam | None = None,
        regularizer: RegularizerLike | None = None,
    ) -> BlobReference:
        """A parameter named `<layer name>/<param_name>`. With no optimizer, the model's default trains it."""
        with self.scope():
            param = self.model.create_param(param_name, shape, initializer, optimizer, ps_param, regularizer)
        self.params.append(param)
        self._blob_names.add(str(param.parameter))
        return param.parameter

    @contextmanager
    def scope(self) -> Iterator[None]:
        """New blobs and operators belong to this layer, and lie on the device that it was made for."""
        with NameScope(self.name, reset=True), attributed_to(self.name, self.source), on_device(self.device):
            yield

    def add_ops(self, net: Net) -> None:
        """Add the operators for prediction, which the other nets use too unless their hook is overridden."""
        raise NotImplementedError(f"Layer class {self.get_type()} must define add_ops(self, net).")

    def add_eval_ops(self, net: Net) -> None:
        """Add the operators for evaluation; by default those for prediction. They change no state."""
        self.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        """Add the forward operators for training; by default those for evaluation."""
        self.add_eval_ops(net)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        """Add the operators for the context `accumulate_pred`; by default those for evaluation."""
        self.add_eval_ops(net)

    def add_operators(
        self, net: Net, init_net: Net | None = None, context: str = InstantiationContext.TRAINING
    ) -> None:
        """Add the layer's operators for a context, and its parameters' fills if there is an init net."""
        hooks = {
            InstantiationContext.TRAINING: self.add_train_ops,
            InstantiationContext.EVAL: self.add_eval_ops,
            InstantiationContext.PREDICTION: self.add_ops,
            InstantiationContext.ACCUMULATE_PRED: self.add_ops_to_accumulate_pred,
        }
        if context not in hooks:
            raise self.error(f"the context {context!r} is unknown. Use one of: {', '.join(hooks)}.")
        if init_net is None and context == InstantiationContext.TRAINING:
            raise self.error("training needs an init net for the parameters.")
        with self.scope():
            if init_net is not None:
                self.add_init_params(init_net)
            hooks[context](net)
            if self._exports_params and context in (InstantiationContext.TRAINING, InstantiationContext.EVAL):
                self.add_param_copy_operators(net)

    def add_init_params(self, init_net: Net) -> None:
        """Add the fills of the parameters that the init net does not create yet."""
        for param in self.params:
            if param.initializer is not None and not init_net.BlobIsDefined(param.parameter):
                init_net.add_operator(param.initializer)

    def export_output_for_metrics(self) -> None:
        """Add the output to the metrics, as `<layer name>/output`."""
        self.model.add_metric_field(f"{self.name}/output", self.output_schema)

    def export_params_for_metrics(self) -> None:
        """Add a copy of each parameter, taken before the update, to the metrics."""
        self._exports_params = True
        for param in self.params:
            if str(param.parameter) not in self.model.metrics_schema:
                dtype = param.type and (param.type.dtype, param.type.shape[1:])
                self.model.add_metric_field(str(param.parameter), Scalar(dtype, param.parameter + "_copy"))

    def add_param_copy_operators(self, net: Net) -> None:
        """Copy each parameter into `<parameter>_copy`."""
        for param in self.params:
            net.Copy(param.parameter, param.parameter + "_copy")

    def get_type(self) -> str:
        """The name of the layer's class."""
        return type(self).__name__

    def get_parameters(self) -> list[LayerParameter]:
        """The layer's parameters, in order of creation."""
        return self.params

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        """The parameters that could be stored in float16."""
        return []

    def get_memory_usage(self) -> int:
        """The bytes that the layer's parameters take."""
        return sum(param.nbytes for param in self.params)

    def get_accessed_features(self) -> dict[str, Any]:
        """For each input field, the features that the layer picks out of it by id."""
        return {}

    def __repr__(self) -> str:
        return f"<{self.get_type()} {self.name!r}>"

    def _set_schema(self, which: str, record: Any) -> None:
        if which in self._schemas:
            raise self.error(f"{which}_schema can be set only once.")
        if not isinstance(record, Field):
            raise self.error(
                f"{which}_schema must be a record, such as self.float_output(8), not {record!r}."
            )
        self._schemas[which] = record


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("layermodel.")
