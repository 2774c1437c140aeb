"""Most tests here run three ways: on PyTorch's CPU device, in Triton's interpreter, and on a GPU."""

from importlib.util import find_spec

import numpy as np
import pytest


def _teach_bfloat16(monkeypatch):
    """The interpreter holds such numbers as their bits, and would multiply those."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, tl

    def widened(x):
        if x.dtype != tl.bfloat16:
            return x
        return TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    dot = InterpreterBuilder.create_dot
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    )


def _select(request, monkeypatch):
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # its threads spin while other tests want the cores
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    if request.param == "gpu":
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    else:
        monkeypatch.setenv("LAYERMODEL_EXECUTOR", "torch")
    if request.param == "interpreter":
        # Triton chooses between interpreting and compiling once, when it is imported.
        if torch.cuda.is_available() or not find_spec("triton"):
            pytest.skip("needs Triton, on a machine without a GPU")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        _teach_bfloat16(monkeypatch)
    with np.errstate(all="ignore"):  # the interpreter also computes the lanes that are masked off
        yield request.param


GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(params=["arrays", GPU])
def device(request, monkeypatch):
    """Nets that ask for CUDA run on a second device, whose memory is apart from NumPy's."""
    yield from _select(request, monkeypatch)


@pytest.fixture(params=["interpreter", GPU])
def kernels(request, monkeypatch):
    """As `device`, with Triton kernels."""
    yield from _select(request, monkeypatch)
