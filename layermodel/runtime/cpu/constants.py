"""Runs a call on constants while the plan is made, such as packing a served model's weights."""

import ctypes

import numpy as np

from layermodel.compiler.schedule import Call
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.runtime.cpu.codegen import jit

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def run_now(call: Call) -> None:
    """The buffers that the call writes become constants."""
    for access in call.writes:
        buffer = access.view.buffer
        if buffer is not None and buffer.array is None:
            buffer.array = aligned_empty((max(int(buffer.rows) * buffer.stride, 4096),), np.dtype(np.uint8))
            buffer.external = True
    values = [int(x.offset) + (x.buffer.array.ctypes.data if x.buffer else 0) for x in call.arguments]
    arguments = np.array([int(call.rows), *values], np.int64)
    _KERNEL(*jit.addresses([call.kernel]))(arguments.ctypes.data)
