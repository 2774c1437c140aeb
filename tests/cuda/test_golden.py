"""The recorded Caffe2 cases and the operators' samples, on a second device and through the kernels.

tests/ops compares each operator's array implementation on PyTorch's CPU device.
"""

from functools import partial

import pytest

from layermodel import workspace
from layermodel.core import tracing
from layermodel.runtime.program import Program
from tests.golden.replay import replay
from tests.golden.test_golden import CASES, load
from tests.ops.checks import check_executor
from tests.ops.samples import all_cases

OPERATOR_CASES = all_cases()
QUICK = {"optim_sparse_adam", "layer_batch_norm_2d", "SparseLengthsWeightedSum"}


def quick_or_slow(names):
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in names]


@pytest.fixture
def everything_on_cuda(monkeypatch):
    monkeypatch.setattr(tracing, "device_name", lambda option: "cuda:0")


@pytest.mark.parametrize("name", CASES)
def test_recorded_case(name, device, everything_on_cuda, monkeypatch):
    if device == "gpu":
        monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    replay(load(name), "layermodel")


@pytest.mark.parametrize("name", quick_or_slow(CASES))
def test_recorded_case_through_kernels(name, kernels, everything_on_cuda, monkeypatch):
    monkeypatch.setattr(workspace, "CreateNet", partial(workspace.CreateNet, keep=[]))
    replay(load(name), "layermodel")


@pytest.mark.parametrize("name", quick_or_slow(OPERATOR_CASES))
def test_operator_through_kernels(name, kernels, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    run = Program.run

    def on_its_device(program, arrays):
        with monkeypatch.context() as patch:
            if program._executor != "array":
                patch.setattr(tracing, "device_name", lambda option: "cuda:0")
            return run(program, arrays)

    monkeypatch.setattr(Program, "run", on_its_device)
    for case in OPERATOR_CASES[name]:
        check_executor(case, "compiled" if kernels == "gpu" else "torch")
