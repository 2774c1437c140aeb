"""`LayerModelHelper`: a model, built by calling layers on records."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np

from layermodel import schema
from layermodel.core import BlobReference, CurrentNameScope, Net, ScopedName
from layermodel.core.pictures import Picture
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.graph import Type
from layermodel.model import registry
from layermodel.model.completion import LayerMethods
from layermodel.model.constants import ModelConstants
from layermodel.model.inference import BlobTypes
from layermodel.model.layer import ModelLayer
from layermodel.model.parameters import (
    Initializer,
    LayerParameter,
    LayerPsParam,
    OptimizerLike,
    RegularizerLike,
    check_same_type,
    fill_operator,
)
from layermodel.model.sharing import parameter_sharing_context
from layermodel.model.summary import Summary, draw_layers
from layermodel.model.tags import Tags
from layermodel.model.updates import ModelUpdates
from layermodel.ops import OPERATORS
from layermodel.schema import Field, Scalar

_FORCE_OPERATOR = "FunctionalLayer"


class LayerModelHelper(ModelUpdates, ModelConstants, LayerMethods):
    """A graph of layers, from which `layermodel.instantiator` makes the init, train, eval and predict nets.

    `model.FC(record, 16)` adds a layer and returns its output record. Any operator can be called the same
    way: `model.Relu(record)`. `trainer_extra_schema` holds what only training and evaluation read, such as
    labels. Each leaf of the two schemas gets a blob named after its path, unless `keep_blobs` is set.
    """

    def __init__(
        self,
        name: str,
        input_feature_schema: Field,
        trainer_extra_schema: Field,
        keep_blobs: bool = False,
        use_attribution: bool = True,
    ) -> None:
        import_module("layermodel.layers")  # registers the built-in layers
        self.name, self.use_attribution = name, use_attribution
        self.net, self._types = Net(name), BlobTypes()
        self._proto = self.net.Proto()  # kept, as asking for the proto makes the net index its blobs anew
        self._input_features = self._new_inputs(input_feature_schema, keep_blobs)
        self._trainer_extras = self._new_inputs(trainer_extra_schema, keep_blobs)
        ModelUpdates.__init__(self)
        ModelConstants.__init__(self, self.net, self._types)
        self.layers: list[ModelLayer] = []
        self._layer_names: dict[str, None] = {}
        self._name_suffixes: Counter[str] = Counter()
        self._initialize_params = True
        self.seed: int | None = None
        self.sequence_seed = True
        self._breakdown_map: Mapping[str, int] | None = None
        self._transfer_mappings: Any = None
        self.ad_hoc_diagnose_blobs_and_operations: list[Any] = []

    @property
    def input_feature_schema(self) -> Any:
        """The record of the inputs that every net reads."""
        return self._input_features

    @property
    def trainer_extra_schema(self) -> Any:
        """The record of the inputs that the predict net does without, such as labels."""
        return self._trainer_extras

    def add_trainer_extra_schema(self, trainer_extra_schema: Field) -> None:
        """Add fields that only training and evaluation read."""
        self._trainer_extras += self._new_inputs(trainer_extra_schema, keep_blobs=False)

    def add_layer(self, layer: ModelLayer) -> Any:
        """Add a layer that has been constructed, and return its output record. A refusal adds nothing."""
        outputs = layer.output_schema
        for param in layer.params:
            self._check_shared(param)
            if param.type:
                self._types.declare(param.parameter, param.type)
        self._types.declare_untraced(layer.input_record)
        start = len(self._proto.op)
        try:
            with layer.scope():
                layer.add_train_ops(self.net)
            self._types.follow(self._proto.op[start:])
        except Exception:
            self._types.forget(
                blob for op in self._proto.op[start:] for blob in set(op.output) - set(op.input)
            )
            del self.net.Proto().op[start:]
            raise
        self._types.complete(outputs)
        for param in layer.params:
            self._register(layer, param)
        with layer.scope():
            layer.add_init_params(self.param_init_net)
        self.layers.append(layer)
        return outputs

    def next_layer_name(self, prefix: str) -> str:
        """The prefix in the current name scope, with `_auto_0`, `_auto_1`, ... if it is taken."""
        name = base = ScopedName(prefix)
        while name in self._layer_names:
            name = f"{base}_auto_{self._name_suffixes[base]}"
            self._name_suffixes[base] += 1
        self._layer_names[name] = None
        return name

    def create_param(
        self,
        param_name: str | BlobReference,
        shape: Sequence[int] | None,
        initializer: Initializer | None,
        optimizer: OptimizerLike | None = None,
        ps_param: LayerPsParam | None = None,
        regularizer: RegularizerLike | None = None,
    ) -> LayerParameter:
        """Describe a parameter. It joins the model with the layer that lists it in `params`."""
        if isinstance(param_name, str):
            param_name = BlobReference(parameter_sharing_context.get_parameter_name(param_name), self.net)
        elif not isinstance(param_name, BlobReference):
            raise ModelError(f"A parameter's name is a string or a BlobReference, not {param_name!r}.")
        fill = None if initializer is None else fill_operator(param_name, shape, initializer)
        param = LayerParameter(param_name, optimizer, fill, ps_param, regularizer)
        if param.type is None and shape is not None:
            param.type = Type(np.float32, shape)
        if not self._initialize_params:
            param.initializer = None
        if param_name in self._first_users:
            check_same_type(self._first_users[param_name][1], param)
        return param

    def set_initialize_params(self, initialize_params: bool) -> None:
        """With False, the init net leaves out the parameters that are created from now on."""
        self._initialize_params = initialize_params

    def get_parameter_blobs(self) -> list[BlobReference]:
        """Every layer's parameters, frozen ones too. A shared one appears once per user."""
        return [param.parameter for layer in self.layers for param in layer.get_parameters()]

    def GetParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The parameters in a name scope, by default the current one."""
        scope = CurrentNameScope() if namescope is None else namescope
        prefix = scope and scope.removesuffix("/") + "/"
        return [param for param in self.params if str(param).startswith(prefix)]

    def GetAllParams(self) -> list[BlobReference]:
        """The parameters of every name scope."""
        return self.params

    def Proto(self) -> Message:
        """The NetDef of `net`, which holds each layer's training operators."""
        return self.net.Proto()

    def InitProto(self) -> Message:
        """The NetDef of `param_init_net`."""
        return self.param_init_net.Proto()

    def store_seed(self, seed: int | None, sequence_seed: bool = True) -> None:
        """Make initial values, dropout and sampling repeat exactly in the nets generated from now on."""
        if seed is not None and not isinstance(seed, Integral):
            raise ArgumentError(f"A seed is a whole number, not {seed!r}.")
        self.seed, self.sequence_seed = None if seed is None else int(seed), sequence_seed

    def apply_seed(self, net: Net) -> None:
        """Give the net's present operators the stored seed, if there is one."""
        if self.seed is not None:
            net.set_rand_seed(self.seed, self.sequence_seed)

    @property
    def breakdown_map(self) -> Mapping[str, int] | None:
        """Names for the groups 0 to n - 1 that metrics can be broken down by."""
        return self._breakdown_map

    @breakdown_map.setter
    def breakdown_map(self, groups: Mapping[str, int] | None) -> None:
        named = isinstance(groups, Mapping) and all(isinstance(name, str) for name in groups)
        if groups is None or not named or set(groups.values()) != set(range(len(groups))):
            raise ModelError(f"A breakdown map gives n names the numbers 0 to n - 1, unlike {groups!r}.")
        self._breakdown_map = groups

    @property
    def transfer_learning_blob_name_mappings(self) -> Any:
        """Kept for Caffe2 programs that read it back. It has no effect here."""
        return self._transfer_mappings

    @transfer_learning_blob_name_mappings.setter
    def transfer_learning_blob_name_mappings(self, mappings: Any) -> None:
        if mappings is None:
            raise ArgumentError("transfer_learning_blob_name_mappings is a dict of blob names, not None.")
        self._transfer_mappings = mappings

    def summary(self) -> Summary:
        """A table of the layers with their outputs, parameter counts and memory. Print it to see it."""
        return Summary(self.name, self.layers)

    def picture(self) -> Picture:
        """A drawing of the layers. A notebook shows it, and `.save("model.svg")` writes it."""
        return draw_layers(self.layers)

    def _repr_svg_(self) -> str | None:
        return self.picture().svg_if_cheap()

    def __repr__(self) -> str:
        return f"<LayerModelHelper {self.name!r} with {len(self.layers)} layers>"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in registry.REGISTERED or (name in registry.DEFINED and name not in OPERATORS):
            return partial(self._call_layer, registry.get_layer_class(name))
        if (op_type := name.removeprefix(_FORCE_OPERATOR)) in OPERATORS:
            return partial(self._call_operator, op_type)
        advice = "" if name.startswith("_") else did_you_mean(name, dir(self))
        raise AttributeError(f"A model has no layer, operator or attribute {name!r}.{advice}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *registry.layer_names(), *OPERATORS})

    def _call_operator(
        self, op_type: str, /, input_record: Any, output_names_or_num: Any = 1, **kwargs: Any
    ) -> Any:
        def add_operator(net: Net, inputs: Field, outputs: Field, /, **arguments: Any) -> None:
            getattr(net, op_type)(inputs.field_blobs(), outputs.field_blobs(), **arguments)

        if self._is_second_operand(op_type, input_record, output_names_or_num):
            raise ArgumentError(
                f"The second argument names the outputs. List the inputs: model.{op_type}([a, b])."
            )
        functional, kwargs = registry.get_layer_class("Functional"), {"name": op_type, **kwargs}
        return self._call_layer(functional, input_record, output_names_or_num, add_operator, **kwargs)

    def _is_second_operand(self, op_type: str, inputs: Any, outputs: Any) -> bool:
        """Whether the call looks like `model.Sum(a, b)`, which would overwrite b with a."""
        if not (isinstance(inputs, Scalar) and isinstance(outputs, Scalar)) or inputs() == outputs():
            return False
        return len(OPERATORS[op_type].input_names) > 1 and self._types.get(outputs()) is not None

    def _call_layer(
        self,
        cls: type[ModelLayer],
        /,
        *args: Any,
        output_to_metrics: bool = False,
        params_to_metrics: bool = False,
        **kwargs: Any,
    ) -> Any:
        known, takes_others = registry.keywords_of(cls)
        tags = [] if takes_others or "tags" in known else kwargs.pop("tags", [])
        registry.refuse_keywords(cls, [] if takes_others else [key for key in kwargs if key not in known])
        layers, names, metrics = len(self.layers), len(self._layer_names), self._metrics
        try:
            with Tags(tags):
                layer = cls(self, *args, **kwargs)
            outputs = self.add_layer(layer)
        except Exception:
            if len(self.layers) == layers:  # so that the corrected call gets the name that this one had
                self._layer_names = dict.fromkeys(itertools.islice(self._layer_names, names))
                self._name_suffixes.clear()
                self._metrics = metrics
            raise
        if output_to_metrics:
            layer.export_output_for_metrics()
        if params_to_metrics:
            layer.export_params_for_metrics()
        return outputs

    def _new_inputs(self, fields: Field, keep_blobs: bool) -> Any:
        if not isinstance(fields, Field):
            raise ArgumentError(f"A model's inputs are a schema.Struct(...) of fields, not {fields!r}.")
        record = fields.clone() if keep_blobs and fields.has_blobs() else schema.NewRecord(self.net, fields)
        self.net.AddExternalInput(*record.field_blobs())
        self._types.declare_untraced(record)
        return record
