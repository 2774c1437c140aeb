"""Compiles for an H100 each kernel that the sample graphs launch, and prints its name. It needs no GPU.

python -m tests.cuda.compile_kernels [SEED...]    # the seeds add random graphs
"""

import os
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from layermodel.runtime.cuda.devices import Device
from tests.compiler.random_graphs import RandomGraph
from tests.cuda.graphs import SAMPLES
from tests.cuda.support import on_gpu


def report(*, fn, **details):
    print(fn.jit_function.__name__)


if __name__ == "__main__":
    os.environ["LAYERMODEL_EXECUTOR"] = "torch"
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    triton.knobs.runtime.jit_post_compile_hook = report
    Device.runs_kernels = Device.compiles_kernels = True
    Device.run = lambda device, tasks: None
    Device.empty_bytes = lambda device, count: torch.zeros(count, dtype=torch.uint8)  # no check fails
    samples = [make() for make in SAMPLES.values()]
    samples += [(sample.graph, sample.batch(5, 3)) for sample in (RandomGraph(int(x)) for x in sys.argv[1:])]
    for graph, arrays in samples:
        on_gpu(graph)(arrays)
    graph, arrays = SAMPLES["long_sums"]()
    on_gpu(graph, "bfloat16")(arrays)
