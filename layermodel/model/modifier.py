"""The base class of net modifiers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from layermodel.core import Net
from layermodel.core.backward import Gradient
from layermodel.core.wire import Message


class NetModifier(ABC):
    """Adds operators to a finished net, for example to clip its gradients or to watch its blobs."""

    @abstractmethod
    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[Any, Message] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        """Change `net`, and create any state in `init_net`.

        `grad_map` gives each blob's gradient and `blob_to_device` its device. With `modify_output_record`,
        results also become fields of the net's output record.
        """

    def __call__(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[Any, Message] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        self.modify_net(
            net,
            init_net=init_net,
            grad_map=grad_map,
            blob_to_device=blob_to_device,
            modify_output_record=modify_output_record,
        )
