"""A rule takes a call and its inputs. It gives the operator for the node's outputs, or one for each."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from layermodel.graph import Array
from layermodel.graph.types import DType
from layermodel.interop.importing import Unsupported
from layermodel.interop.tensorflow.messages import BFLOAT16, FLOAT32, dtype_of
from layermodel.interop.tensorflow.nodes import Node
from layermodel.ops.data_types import data_type_for_dtype

type Operand = str | Op | Output | Array  # a tensor's name, an operator's first or any output, a constant
type Rule = Callable[..., "Op | Sequence[Op]"]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}

# The attributes that no rule need read. Any other that a rule leaves unread may change the meaning.
_IMPLIED_BY_INPUTS = """
    Index N SrcT T TI Ta Taxis Tb Tblock_shape Tcrops Tdim Tidx Tin Tindex Tindices Tk Tlen Tmultiples
    Tnumsegments Tout Tpaddings Tparams Tperm Tsegmentids Tshape U dtype index_type shape"""
_FOR_SPEED_OR_TRAINING = """
    exponential_avg_factor grad_a grad_b grad_x grad_y incompatible_shape_error sorted sparse_gradient
    use_cudnn_on_gpu validate_indices"""
_WITHOUT_EFFECT = frozenset((_IMPLIED_BY_INPUTS + _FOR_SPEED_OR_TRAINING).split())


class Op:
    def __init__(self, type: str, /, *inputs: Operand, outputs: int = 1, **arguments: Any) -> None:
        self.type, self.inputs, self.outputs, self.arguments = type, inputs, outputs, arguments

    def output(self, position: int) -> "Output":
        return Output(self, position)


class Output(NamedTuple):
    op: Op
    position: int


@dataclass
class Call:
    """A node, with a way to read those of its inputs that are constants."""

    node: Node
    contents: Callable[[str], Array]
    read: set[str] = field(default_factory=set)  # the attributes that the rule has asked for

    def attr(self, name: str, kind: str, *default: Any) -> Any:
        self.read.add(name)
        return self.node.attr(name, kind, *default)

    def count(self, name: str) -> int:
        self.read.add(name)
        return self.node.count(name)

    def dtype(self, name: str = "T", default: int = FLOAT32) -> DType:
        return dtype_of(self.attr(name, "type", default))

    def number(self, value: float) -> Array:
        """A constant of the node's element type."""
        return np.array(value).astype(self.dtype())

    def integers(self, tensor: str) -> list[int]:
        array = self.contents(tensor)
        if array.dtype.kind not in "iu":
            raise self.node.damaged(f"its input {tensor!r} holds no integers")
        return list(array.ravel().tolist())

    def integer(self, tensor: str) -> int:
        if len(numbers := self.integers(tensor)) != 1:
            raise self.node.damaged(f"its input {tensor!r} is not one integer")
        return numbers[0]

    def choice(self, name: str, *allowed: str) -> str:
        """A text attribute, which is the first of those allowed if it is absent."""
        value: str = self.attr(name, "s", allowed[0])
        if value not in allowed:
            raise Unsupported(f"{name} {value!r}")
        return value

    def given(self, **kinds: str) -> dict[str, Any]:
        """Those of the attributes that the node has."""
        return {name: self.attr(name, kind) for name, kind in kinds.items() if name in self.node.attrs}


def rule(*names: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def same_as(count: int, **targets: str) -> None:
    """Operators without attributes that have an equal here, with so many inputs."""
    for name, target in targets.items():
        RULES[name] = lambda call, *inputs, target=target: Op(target, *call.node.expect_inputs(count))


def cast(x: Operand, dtype: DType) -> Op:
    return Op("Cast", x, to=int(data_type_for_dtype(dtype)))


def int64(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def translated(node: Node, contents: Callable[[str], Array]) -> Sequence[Op]:
    function = RULES.get(node.op)
    if function is None:
        raise Unsupported("part of a while loop" if node.op in ("Exit", "StatelessWhile", "While") else "")
    # bfloat16 is held as float32, which is exact as long as it is only picked from and converted.
    for name, attr in node.attrs.items():
        picked = attr.type == BFLOAT16 and (name == "SrcT" or "Gather" in node.op)
        if attr.HasField("type") and not picked and not name.startswith("_"):
            dtype_of(attr.type)
    try:
        _signature(function).bind(None, *node.inputs)
    except TypeError:
        raise node.damaged(f"it cannot have {len(node.inputs)} inputs") from None
    call = Call(node, contents)
    result = function(call, *node.inputs)
    for name in sorted(node.attrs.keys() - call.read - _WITHOUT_EFFECT):
        if not name.startswith("_"):  # TensorFlow's own notes, such as _output_shapes
            raise Unsupported(f"attribute {name}")
    return [result] if isinstance(result, Op) else result


_signature = cache(inspect.signature)
