"""Compiles for an H100 each kernel that the sample graphs launch, and prints its name. It needs no GPU.

python -m tests.cuda.compile_kernels [SEED...]    # the seeds add random graphs
"""

import os
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from layermodel.runtime.cuda.devices import Device
from tests.compiler.random_graphs import RandomGraph
from tests.cuda.graphs import SAMPLES
from tests.cuda.support import on_gpu


def compile_instead(kernel, *arguments, grid, warmup):
    given = list(zip(kernel.params, arguments, strict=True))
    signature = {p.name: "constexpr" if p.is_constexpr else mangle_type(x) for p, x in given}
    constants = {p.name: x for p, x in given if p.is_constexpr}
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    os.environ["LAYERMODEL_EXECUTOR"] = "torch"
    JITFunction.run, Device.runs_kernels = compile_instead, True
    samples = [make() for make in SAMPLES.values()]
    samples += [(sample.graph, sample.batch(5, 3)) for sample in (RandomGraph(int(x)) for x in sys.argv[1:])]
    for graph, arrays in samples:
        on_gpu(graph)(arrays)
