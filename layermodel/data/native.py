"""Calls the kernels that work on raw bytes. They run without the GIL."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from layermodel.graph import Array


def call(kernel: Any, *arguments: Array | int) -> int:
    """Arrays must be contiguous, and are passed by address."""
    words = (x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments)
    return _function(kernel, len(arguments))(*words)


@cache
def _function(kernel: Any, parameters: int) -> Callable[..., int]:
    from layermodel.runtime.cpu.codegen.jit import addresses

    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + parameters))(*addresses([kernel]))
