import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from layermodel import ops
from layermodel.graph import PRIMITIVES
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.random import keys_from
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS
from layermodel.runtime.cpu.kernels import bfloat16
from layermodel.runtime.cpu.kernels.sparse_matmul import SparseProduct, paying_columns
from tests.runtime.graphs import both, executables

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-42, 1e-30, 88.7, 89, -87, -103, 3e38, 0.25, 0.6]
UNARY = "Abs Cos Erf Exp Floor Log Log1p Neg Relu Sigmoid Sign Sin Softplus Sqrt Tanh"
BINARY = "Add Div Equal Less LessEqual Maximum Minimum Mod Mul Sub"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_accurate_everywhere(dtype):
    spread = np.geomspace(1e-12, 120, 3000)
    x = np.concatenate([SPECIAL, spread, -spread, np.linspace(-4, 4, 2001)]).astype(np.float32).astype(dtype)
    names = UNARY.split()
    results = both(lambda x: [PRIMITIVES[name](x) for name in names], x)
    for name, (got, _) in zip(names, results):
        with np.errstate(all="ignore"):
            exact = type(PRIMITIVES[name]).compute(np, x.astype(np.float64)).astype(dtype)
        np.testing.assert_allclose(got, exact, rtol=6 * np.finfo(dtype).eps, atol=3e-45, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.uint8])
def test_binary_functions_agree_on_edge_values(dtype):
    info = None if dtype is np.float32 else np.iinfo(dtype)
    edges = [info.min, info.max, 0, 1, 7, *[-1, -7] * (info.min < 0)] if info else SPECIAL
    a, b = np.array(list(itertools.product(edges, edges)), dtype).T.copy()
    results = both(lambda a, b: [PRIMITIVES[name](a, b) for name in BINARY.split()], a, b)
    for name, (got, wanted) in zip(BINARY.split(), results):
        np.testing.assert_array_equal(got, wanted, err_msg=name, strict=True)


def test_casts_agree():
    types = [np.bool_, np.uint8, np.int8, np.int32, np.int64, np.float32, np.float64]
    x = np.array([0, 1, 2.9, 100.5, 127], np.float32)
    for got, wanted in both(lambda x: [ops.cast(ops.cast(x, a), b) for a in types for b in types], x):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_random_numbers_have_the_same_bits():
    def draw(x):
        with keys_from(lambda: ops.constant(-12345, np.int64)):
            return ops.random_uniform(x.shape)

    ((got, wanted),) = both(draw, np.zeros((700, 37), np.float32))
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 3, 2), (13, 77, 65), (300, 1500, 130), (131, 16, 300)]
)
def test_matrix_products(rows, depth, columns):
    rng = np.random.default_rng(0)
    x, w, g = (rng.standard_normal(s, np.float32) for s in ((rows, depth), (columns, depth), (rows, columns)))

    def products(x, w, g):
        return [x @ ops.transpose(w), g @ w, ops.transpose(g) @ x]

    for got, wanted in both(products, x, w, g, fixed=[1]):
        np.testing.assert_allclose(got, wanted, atol=3e-4)
    if bfloat16.is_supported():
        rounded = [torch.from_numpy(array).bfloat16().float().numpy() for array in (x, w, g)]
        exact = [wanted for _, wanted in both(products, *rounded, fixed=[1])]
        for (got, _), wanted in zip(both(products, x, w, g, fixed=[1], precision="bfloat16"), exact):
            np.testing.assert_allclose(got, wanted, atol=3e-4)


def rectified_products(x, w, y):
    hidden = ops.relu(x)
    return [ops.relu(hidden @ w - y), ops.transpose(hidden) @ y]


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 64), (131, 77, 100), (300, 1100, 203)])
@pytest.mark.parametrize("spoilt", [None, np.inf, np.nan])
def test_products_that_skip_zeros(rows, depth, columns, spoilt):
    rng = np.random.default_rng(0)
    x, w, y = (rng.standard_normal(s, np.float32) for s in ((rows, depth), (depth, columns), (rows, columns)))
    if spoilt is not None:  # zero times either is NaN
        w[-1, -1] = w[3, 5] = y[-1, -1] = y[0, 9] = spoilt
    for got, wanted in both(rectified_products, x, w, y, fixed=[1]):
        np.testing.assert_allclose(got, wanted, atol=3e-4)
    for got, wanted in both(lambda x, y: rectified_products(x, ops.constant(w), y), x, y):
        np.testing.assert_allclose(got, wanted, atol=3e-4)


@pytest.mark.skipif(not paying_columns(512), reason="no product skips zeros on this processor")
def test_only_a_relu_makes_a_product_skip_zeros():
    x, w = np.ones((5, 64), np.float32), np.ones((64, 128), np.float32)

    def skips(left):
        compiled, _ = executables(lambda x, w: left(x) @ w, x, w, fixed=[1])
        return any(isinstance(call.kernel, SparseProduct) for call in compiled.segments[0].plan.calls)

    def dropout(x):
        return ops.where(x < 0.9, x * 1.1, 0)

    assert skips(lambda x: dropout(ops.relu(x)))
    assert skips(lambda x: ops.where(ops.relu(x) > 0, x, 0))
    assert not skips(dropout)


def test_the_elementwise_primitives_have_kernels():
    exported = {op.name for op in vars(ops).values() if isinstance(op, Elementwise)}
    assert exported - set(FUNCTIONS) == {"Identity", "StopGradient"}


@pytest.mark.skipif("LAYERMODEL_CPU" in os.environ or not target().has("avx2"), reason="needs AVX2, once")
@pytest.mark.parametrize("cpu", ["avx2", "generic"])
def test_kernels_on_narrower_processors(cpu):
    if cpu == "avx2" and not target().has("avx512f"):
        pytest.skip("every other test runs on AVX2 here")
    tests = [__file__, "tests/runtime/test_bounds.py", "tests/compiler/test_random_graphs.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(command, env=os.environ | {"LAYERMODEL_CPU": cpu}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.skipif(not target().is_x86, reason="names an x86 processor")
def test_kernels_compile_for_avx512_and_bfloat16(tmp_path):
    script = """
from layermodel.runtime.cpu.codegen import jit, target
target._NARROWER["zen4"] = "znver4", "+avx512f,+avx512bf16,+f16c"
from tests.runtime.workload import small_run
run = small_run("odd-bags", precision="bfloat16")
run.program.executable_for(run.arrays(run.batches[0]))
print(target.target().lanes, *{type(kernel).__name__ for kernel in jit._addresses})
"""
    environment = os.environ | {"LAYERMODEL_CPU": "zen4", "LAYERMODEL_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert {"16", "Pairs", "Product", "Loop", "GroupIds"} <= set(done.stdout.split()), done.stderr[-3000:]


@pytest.mark.parametrize("other", [np.bool_, np.uint8, np.int64, np.float32, np.float64])
def test_casts_to_and_from_float16(other):
    x = np.array([0, 1, 2.9, 100.5] * 5).astype(other)
    compiled, reference = executables(lambda x: ops.cast(ops.cast(x, np.float16), other), x)
    np.testing.assert_array_equal(compiled((x,))["0"], reference((x,))["0"], strict=True)
