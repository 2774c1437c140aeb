"""Making one OperatorDef."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from layermodel.core.blobs import blob_list
from layermodel.core.scope import CurrentDeviceScope
from layermodel.core.wire import Message, OperatorDef, make_argument
from layermodel.ops import OPERATORS

_attribution: ContextVar[tuple[str, str] | None] = ContextVar("attribution", default=None)


def IsOperator(op_type: str) -> bool:
    """Whether nets can use an operator of that name."""
    return op_type in OPERATORS


def user_line() -> str:
    """The file and line, outside this package, that the present call came from."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "layermodel",
        "contextlib",
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@contextmanager
def attributed_to(layer: str, source: str) -> Iterator[None]:
    """Mark new operators as a layer's, so that errors and profiles can name it and the line that added it."""
    token = _attribution.set((layer, source))
    try:
        yield
    finally:
        _attribution.reset(token)


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: Message = None,
    arg: Iterable[Message] | None = None,
    engine: str | None = None,
    **arguments: Any,
) -> Message:
    """An OperatorDef in the current name and device scopes. Arguments that are None are left out."""
    layer, source = _attribution.get() or ("", user_line())
    op = OperatorDef(
        type=operator_type,
        name=name or layer,
        input=map(str, blob_list(inputs)),
        output=map(str, blob_list(outputs)),
        control_input=map(str, blob_list(control_input)),
        device_option=CurrentDeviceScope() if device_option is None else device_option,
        engine=engine or None,
        debug_info=source,
        arg=arg,
    )
    if (seed := arguments.pop("random_seed", None)) is not None:
        op.device_option.random_seed = seed
    given = {key: value for key, value in arguments.items() if value is not None}
    if operator_type in OPERATORS:
        OPERATORS[operator_type].check_arguments(given)
        op.output.extend(OPERATORS[operator_type].implied_outputs(op.input, op.output, given))
    op.arg.extend(make_argument(key, value) for key, value in given.items())
    return op
