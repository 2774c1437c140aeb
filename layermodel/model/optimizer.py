"""The base class of optimizers."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from layermodel.core import CUDA, BlobReference, CurrentDeviceScope, GradientSlice, Net
from layermodel.core.backward import Gradient
from layermodel.core.blobs import Blob
from layermodel.core.wire import make_argument
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.graph import Graph, Type, Value, sizes
from layermodel.model.optimizer_nets import check_first_step, check_policy, notes_on, step_counter
from layermodel.model.rule import Rule
from layermodel.ops import Rows
from layermodel.ops.data_types import data_type_for_dtype
from layermodel.ops.policies import policy_keywords
from layermodel.ops.update_rules import lars_factor
from layermodel.ops.updating import Slot, State, apply_update

__all__ = ["AuxiliaryParameters", "Optimizer", "ParameterInfo", "State"]

_RATE_NAMES = ("learning_rate", "base_learning_rate", "lr", "alpha")
_COMMON_SETTINGS = ("policy", "iter_val", "sparse_dedup_aggregator", "lars", "engine")


class AuxiliaryParameters(NamedTuple):
    """An optimizer's state blobs: those of single parameters, and those that all of them share."""

    local: list[BlobReference]
    shared: list[BlobReference]


class ParameterInfo:
    """A parameter and its gradient, as `Optimizer._run` receives them in `blob` and `grad`."""

    def __init__(
        self,
        param_id: int | None,
        param: Blob,
        key: Any = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: Gradient | None = None,
        blob_copy: Any = None,
    ) -> None:
        self.param_id, self.key, self.shape, self.length = param_id, key, shape, length
        self.blob = param if isinstance(param, BlobReference) else BlobReference(param)
        self.name, self.grad, self.blob_copy = str(param), grad, blob_copy

    def __str__(self) -> str:
        return self.name


@dataclass
class _Usage:
    """What an optimizer knows of the net that it was last used in."""

    net: str
    number: int


class _TakesPolicyKeywords(type):
    """Lets every optimizer take the common settings and its policy's options without listing them."""

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        """What `help` shows."""
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
        return inspect.Signature([*named, inspect.Parameter("policy_options", inspect.Parameter.VAR_KEYWORD)])

    def __call__(cls: Any, *args: Any, **keywords: Any) -> Any:
        optimizer: Any = object.__new__(cls)
        optimizer._construct(args, keywords)
        return optimizer


class Optimizer(Rule, metaclass=_TakesPolicyKeywords):
    """Base class of optimizers. A subclass has settings and one method, `update`, for dense and sparse.

    The base rate is the setting named `learning_rate`, `base_learning_rate`, `lr` or `alpha`; a rate of 0
    adds no update. Beside its own settings, every optimizer takes these keywords:

    - `policy`: how the rate changes with the step. Further keywords are the policy's options.
    - `iter_val`: the number of steps that count as already made.
    - `sparse_dedup_aggregator`: "mean" averages the gradients of a repeated id. They are summed otherwise.
    - `lars`: an offset c. A dense parameter's rate is divided by |g| / |w| + c, unless |w| is 0.
    - `engine`: accepted for Caffe2 programs. Kernels are generated from the rule, so it has no effect.

    Two optimizers are equal if they have the same class and settings.
    """

    follows_policy: ClassVar[bool] = True
    """False for a rule that chooses its own rate."""

    _operator: ClassVar[str]
    _not_arguments: ClassVar[tuple[str, ...]] = ("policy", "policy_options", "iter_val", "engine")

    _aux_params: AuxiliaryParameters
    _lr_multiplier: BlobReference | None
    _usage: _Usage

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def expansion(
            parameter: Value,
            lr: Value,
            step: Value,
            /,
            *rest: Value,
            states: Sequence[str] = (),
            **settings: Any,
        ) -> list[Value]:
            given = rest[: len(rest) - len(states)]
            grad = given[0] if len(given) == 1 else Rows(*given)
            blobs = dict(zip(states, rest[len(given) :]))
            new, state = cls._from_arguments(settings)._apply(parameter, grad, -lr, step, blobs)
            return [new, *state.results().values()]

        if cls.update is not Optimizer.update:
            cls._operator = cls._register("Optimizer", expansion)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        """The weight after one step, written with `layermodel.ops`. `rate` is 0-d and positive.

        For a sparse gradient, `weight`, `grad` and the state hold one row for each distinct id.
        """
        raise ModelError(f"{type(self).__name__} has no rule. Define update(weight, grad, rate, state).")

    def __call__(
        self, net: Net, param_init_net: Net, param: Blob | ParameterInfo, grad: Gradient | None = None
    ) -> None:
        """Add one parameter's update to `net`, and the creation of its state to `param_init_net`."""
        info = param if isinstance(param, ParameterInfo) else ParameterInfo(None, param, grad=grad)
        if info.grad is None:
            raise ArgumentError(f"The parameter {info.name!r} has no gradient. Pass it as grad.")
        if self._usage.net != net.Name():
            instances = notes_on(net).instances
            self._usage.net, self._usage.number = net.Name(), instances[type(self).__name__]
            instances[type(self).__name__] += 1
        self._run(net, param_init_net, info)

    def get_auxiliary_parameters(self) -> AuxiliaryParameters:
        """The state blobs that the optimizer has created."""
        return AuxiliaryParameters(*(list(dict.fromkeys(blobs)) for blobs in self._aux_params))

    def scale_learning_rate(self, scale: float) -> None:
        """Multiply the base rate, for the nets that are generated afterwards."""
        name = self._rate_name()
        vars(self)[name] = getattr(self, name) * scale

    def add_lr_multiplier(self, lr_multiplier: Blob) -> None:
        """Multiply the rate by a one-element blob, which may change between steps."""
        if not self.follows_policy:
            raise ModelError(f"{type(self).__name__} chooses its own rate, so it takes no multiplier.")
        vars(self)["_lr_multiplier"] = BlobReference(lr_multiplier)

    def make_unique_blob_name(self, base_str: str) -> str:
        """`<Class>_<n>_<base_str>_cpu`, where n counts the class's instances in the present net."""
        scope = CurrentDeviceScope()
        device = f"gpu{scope.device_id}" if scope is not None and scope.device_type == CUDA else "cpu"
        return f"{type(self).__name__}_{self._usage.number}_{base_str}_{device}"

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Blob | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The blobs that hold this step's rate, negated, and the step's number."""
        step, rates = step_counter(net, param_init_net, iter_val), notes_on(net).rates
        name = str(learning_rate_blob or self.make_unique_blob_name("lr"))
        where = name if learning_rate_blob else name.rpartition("_")[2]
        key = (where, base_learning_rate, policy, repr(kwargs), self._lr_multiplier)
        if key not in rates:
            check_policy(policy, kwargs)
            lr = BlobReference(name) if learning_rate_blob else net.NextBlob(name)
            net.LearningRate(step, lr, base_lr=-float(base_learning_rate), policy=policy, **kwargs)
            if self._lr_multiplier is not None:
                lr = net.Mul([lr, self._lr_multiplier], net.NextBlob(f"{lr}_scaled"))
            rates[key] = str(lr)
        return BlobReference(rates[key], net), step

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: GradientSlice) -> GradientSlice:
        """The sparse gradient with each id once. Without an aggregator, repeated ids are summed."""
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator or "sum")

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        """Add one operator that applies `update`. Override this to add operators of your own instead."""
        param, grad = param_info.blob, param_info.grad
        base_rate = getattr(self, self._rate_name())
        if base_rate == 0:
            return
        slots = self._declared_state(
            str(param), notes_on(param_init_net).type_of(param), isinstance(grad, GradientSlice)
        )
        blobs = [BlobReference(f"{param}_{name}") for name in slots]
        for blob, slot in zip(blobs, slots.values()):
            dtype, extra = data_type_for_dtype(slot.stored.dtype), slot.extra_shape or None
            param_init_net.StateFill(
                param, blob, per=slot.per, value=slot.initial, dtype=dtype, extra_shape=extra
            )
        schedule = {name: getattr(self, name) for name in ("policy", "iter_val") if hasattr(self, name)}
        options = getattr(self, "policy_options", {})
        lr, step = self.build_lr(net, param_init_net, base_rate, **schedule, **options)
        self._aux_params.local.extend(blobs)
        self._aux_params.shared.append(step)
        arguments = self._as_arguments(self._not_arguments)
        arguments += [make_argument("states", list(slots))] if slots else []
        grads = [BlobReference(str(blob)) for blob in (grad if isinstance(grad, GradientSlice) else [grad])]
        getattr(net, self._operator)([param, lr, step, *grads, *blobs], [param, *blobs], arg=arguments)

    def _apply(
        self, parameter: Value, grad: Value | Rows, rate: Value, step: Value, blobs: dict[str, Value] | None
    ) -> tuple[Value, State]:
        def rule(weight: Value, grad: Value, rate: Value, state: State) -> Value:
            if (offset := getattr(self, "lars", None)) is not None and not state.is_sparse:
                rate = rate * lars_factor(weight, grad, offset)
            return self.update(weight, grad, rate, state)

        average = str(getattr(self, "sparse_dedup_aggregator", None)).lower() == "mean"
        return apply_update(rule, parameter, grad, rate, step, blobs, average)

    def _declared_state(self, name: str, type: Type | None, sparse: bool) -> dict[str, Slot]:
        """Run the rule on placeholders. A parameter that the init net does not create counts as a matrix."""
        type = type or Type(np.float32, [sizes.unknown("rows"), sizes.unknown("columns")])
        with Graph().building():
            count = sizes.unknown("ids")
            rows = Rows(Value(Type(np.int64, [count])), Value(Type(type.dtype, [count, *type.shape[1:]])))
            rate, step = Value(Type(np.float32, ())), Value(Type(np.int64, [1]))
            state = self._apply(Value(type, name=name), rows if sparse else Value(type), rate, step, None)[1]
            state.results()
        return state.slots

    def _rate_name(self) -> str:
        for name in _RATE_NAMES:
            if hasattr(self, name):
                return name
        raise ModelError(f"{type(self).__name__} has no base rate. Give it a setting named learning_rate.")

    def _construct(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        cls = type(self)
        signature = inspect.signature(cls.__init__).parameters if cls.__init__ is not object.__init__ else {}
        own = {*signature, *getattr(cls, "__dataclass_fields__", ())}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.values())
        has_rule = cls.update is not Optimizer.update
        if not has_rule or (takes_any and not hasattr(cls, "__dataclass_fields__")):
            own.update(keywords)
        options = {name: keywords.pop(name) for name in list(keywords) if name not in own}
        common = {name: options.pop(name) for name in _COMMON_SETTINGS if name in options}
        vars(self).update(_aux_params=AuxiliaryParameters([], []), _lr_multiplier=None, _usage=_Usage("", 0))
        cls.__init__(self, *args, **keywords)
        vars(self).update(common | ({"policy_options": options} if options else {}))
        if has_rule:
            self._check_common_settings(options, own)

    def _check_common_settings(self, options: dict[str, Any], own: set[str]) -> None:
        name, policy = type(self).__name__, getattr(self, "policy", "fixed")
        allowed = {*own, *_COMMON_SETTINGS, *policy_keywords(policy)}
        for key in options:
            if key not in allowed and not (policy == "composite" and key.startswith("sub_policy_")):
                advice = did_you_mean(key, allowed)
                raise ArgumentError(f"Neither {name} nor its policy {policy!r} takes {key!r}.{advice}")
        if policy != "fixed" and not self.follows_policy:
            raise ModelError(f"{name} chooses its own rate, so it cannot follow the policy {policy!r}.")
        check_policy(policy, options)
        check_first_step(getattr(self, "iter_val", 0))
        self.expect(self._rate_name(), at_least=0)
        if getattr(self, "lars", None) is not None:
            self.expect("lars", at_least=0)
        aggregator = getattr(self, "sparse_dedup_aggregator", None)
        if aggregator and str(aggregator).lower() not in ("sum", "mean"):
            raise ModelError(f"{name}: sparse_dedup_aggregator is {aggregator!r}. Use 'sum' or 'mean'.")
