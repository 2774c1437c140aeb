"""The steps that turn a forward net into a train net: regularizers, modifiers and optimizers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from layermodel.core import BlobReference, Net
from layermodel.core.operator_defs import attributed_to
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, ModelError
from layermodel.model.devices import on_device
from layermodel.model.layer import ModelLayer
from layermodel.model.modifier import NetModifier
from layermodel.model.optimizer import Optimizer
from layermodel.model.parameters import (
    LayerParameter,
    NoOptim,
    OptimizerLike,
    RegularizerLike,
    check_role,
    check_same_setting,
    check_same_type,
)
from layermodel.model.records import ModelResults
from layermodel.model.regularizer import RegularizationBy

Gradients = Mapping[Any, Any]
Devices = Mapping[Any, Message] | None


class ModelUpdates(ModelResults):
    """The part of `LayerModelHelper` that knows how each parameter is trained."""

    NoOptim = staticmethod(NoOptim)

    def __init__(self) -> None:
        super().__init__()
        self._default_optimizer: OptimizerLike | None = None
        self.param_to_optim: dict[Any, OptimizerLike | None] = {}
        self.param_to_reg: dict[Any, RegularizerLike | None] = {}
        self._first_users: dict[BlobReference, tuple[ModelLayer, LayerParameter]] = {}
        self._post_grad_net_modifiers: list[NetModifier] = []
        self._final_net_modifiers: list[NetModifier] = []

    @property
    def default_optimizer(self) -> Any:
        """Trains the parameters of later layers that have no optimizer, and those that found no default."""
        return self._default_optimizer

    @default_optimizer.setter
    def default_optimizer(self, optimizer: Any) -> None:
        check_role("default_optimizer", optimizer, Optimizer)
        self._default_optimizer = optimizer

    @property
    def params(self) -> list[BlobReference]:
        """Each parameter once, in order of creation."""
        return list(self._first_users)

    def add_post_grad_net_modifiers(self, modifier: NetModifier) -> None:
        """Add a modifier that runs after the backward pass and before the optimizers."""
        _add_modifier(self._post_grad_net_modifiers, modifier)

    def add_final_net_modifiers(self, modifier: NetModifier) -> None:
        """Add a modifier that runs after the parameters are updated."""
        _add_modifier(self._final_net_modifiers, modifier)

    def apply_regularizers_on_loss(
        self, train_net: Net, train_init_net: Net, blob_to_device: Devices = None
    ) -> None:
        """Add the regularizers' terms to the net and to `loss`, in place of those of any earlier net."""
        terms = []
        for param, regularizer in self.param_to_reg.items():
            if regularizer is not None and train_net.BlobIsDefined(param):
                with self._acting_on(param, blob_to_device):
                    terms.append(regularizer(train_net, train_init_net, param, by=RegularizationBy.ON_LOSS))
        self._penalties = [term for term in terms if term is not None]

    def apply_optimizers(
        self, train_net: Net, train_init_net: Net, grad_map: Gradients, blob_to_device: Devices = None
    ) -> None:
        """Update each parameter that has a gradient."""
        for param, own in self.param_to_optim.items():
            if param in grad_map:
                if (optimizer := own or self.default_optimizer) is None:
                    raise ModelError(
                        f"Parameter {str(param)!r} has no optimizer. "
                        "Set model.default_optimizer = optimizers.AdagradOptimizer(), for example."
                    )
                with self._acting_on(param, blob_to_device):
                    optimizer(train_net, train_init_net, param, grad_map[param])

    def apply_regularizers_after_optimizer(
        self, train_net: Net, train_init_net: Net, grad_map: Gradients, blob_to_device: Devices = None
    ) -> None:
        """Constrain each parameter that was updated. A frozen one stays as it is."""
        for param, regularizer in self.param_to_reg.items():
            is_frozen = (self.param_to_optim[param] or self.default_optimizer) is NoOptim
            if regularizer is not None and param in grad_map and not is_frozen:
                with self._acting_on(param, blob_to_device):
                    by = RegularizationBy.AFTER_OPTIMIZER
                    regularizer(train_net, train_init_net, param, grad=grad_map[param], by=by)

    def apply_post_grad_net_modifiers(
        self,
        trainer_net: Net,
        trainer_init_net: Net,
        grad_map: Gradients,
        blob_to_device: Devices = None,
        modify_output_record: bool = False,
    ) -> None:
        """Run the post-gradient modifiers in the order they were added. They see parameters' gradients."""
        of_params = {param: grad_map[param] for param in self.param_to_optim if param in grad_map}
        for modifier in self._post_grad_net_modifiers:
            modifier(trainer_net, trainer_init_net, of_params, blob_to_device, modify_output_record)
        if isinstance(grad_map, dict):  # a modifier may put a gradient in another blob
            grad_map.update(of_params)

    def apply_final_net_modifiers(
        self,
        trainer_net: Net,
        trainer_init_net: Net,
        grad_map: Gradients,
        blob_to_device: Devices = None,
        modify_output_record: bool = False,
    ) -> None:
        """Run the final modifiers in the order they were added. They see every blob's gradient."""
        for modifier in self._final_net_modifiers:
            modifier(trainer_net, trainer_init_net, grad_map, blob_to_device, modify_output_record)

    def _check_shared(self, param: LayerParameter) -> None:
        """Refuse a later user of a parameter that disagrees with the first."""
        blob, default = param.parameter, self.default_optimizer
        if blob in self._first_users:
            check_same_type(self._first_users[blob][1], param)
            check_same_setting(
                blob, "optimizer", self.param_to_optim[blob] or default, param.optimizer or default
            )
            if self.param_to_reg[blob] and param.regularizer:
                check_same_setting(blob, "regularizer", self.param_to_reg[blob], param.regularizer)

    def _register(self, layer: ModelLayer, param: LayerParameter) -> None:
        blob = param.parameter
        _, first = self._first_users.setdefault(blob, (layer, param))
        if first is not param:
            param.initializer = first.initializer
        self.param_to_optim[blob] = self.param_to_optim.get(blob) or param.optimizer or self.default_optimizer
        self.param_to_reg[blob] = self.param_to_reg.get(blob) or param.regularizer

    @contextmanager
    def _acting_on(self, param: BlobReference, blob_to_device: Devices) -> Iterator[None]:
        """Errors in the new operators name the parameter's layer, and they run on the parameter's device."""
        layer = self._first_users[param][0]
        device = (blob_to_device or {}).get(param, layer.device)
        with attributed_to(layer.name, layer.source), on_device(device):
            yield


def _add_modifier(modifiers: list[NetModifier], modifier: Callable[..., Any]) -> None:
    if not isinstance(modifier, NetModifier):
        raise ArgumentError(
            f"Expected one NetModifier, such as modifiers.GradientClipping, not {modifier!r}."
        )
    if any(modifier is added for added in modifiers):
        raise ModelError(f"The modifier {modifier!r} has been added already.")
    modifiers.append(modifier)
