"""Which device each node runs on, and that a refused batch changes nothing on any of them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from layermodel import Trainer, core, workspace
from layermodel.errors import DataError, ModelError, NonFiniteError
from layermodel.layers import Tags
from layermodel.runtime import cuda
from tests.compiler.random_graphs import RandomGraph
from tests.cuda.support import (
    ROWS,
    WIDTH,
    Run,
    assert_agrees,
    assert_same_state,
    batch,
    on_gpu,
    ranking_model,
    trained_on_cpu,
)

CUDA = core.DeviceOption(core.CUDA)


def is_on_gpu(stage):
    return hasattr(stage, "device")


def sees_a_table(stage):
    return any(value.shape == (ROWS, WIDTH) for value in stage.graph.inputs)


def test_tables_and_their_optimizer_stay_on_the_cpu(kernels, monkeypatch):
    model, batches = ranking_model(table_tags=Tags.CPU_ONLY), [batch(seed) for seed in range(3)]
    run = Run(model, on_cuda=True)
    for data in batches:
        run.step(data)
    assert_same_state(run, trained_on_cpu(model, batches, monkeypatch))
    lookup, dense, update = stages = run.executable().stages
    assert [(is_on_gpu(s), sees_a_table(s)) for s in stages] == [(False, True), (True, False), (False, True)]
    assert lookup.executable.array_nodes == update.executable.array_nodes == []


def test_prefer_gpu_wins_over_cpu_only(device):
    run = Run(ranking_model(table_tags=[Tags.CPU_ONLY, Tags.PREFER_GPU], dropout=0.2), on_cuda=True)
    run.step(batch(0))
    assert [is_on_gpu(stage) for stage in run.executable().stages] == [True]


def test_prefer_gpu_asks_for_none():
    run = Run(ranking_model(table_tags=Tags.PREFER_GPU), on_cuda=False)
    assert {op.device_option.device_type for op in run.net.Proto().op} == {core.CPU}


def test_a_device_scope_places_layers_and_their_optimizers(device, monkeypatch):
    with core.DeviceScope(CUDA):
        model = ranking_model(table_tags=Tags.CPU_ONLY)
    run = Run(model, on_cuda=False)
    run.step(batch(0))
    assert [is_on_gpu(s) for s in run.executable().stages if sees_a_table(s)] == [False, False]
    assert any(map(is_on_gpu, run.executable().stages))
    assert_same_state(run, trained_on_cpu(ranking_model(), [batch(0)], monkeypatch))


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_devices_gives_the_same_results(seed, device):
    sample, rng = RandomGraph(seed), np.random.default_rng(seed)
    names = ["cpu", "cuda:0", "cuda:0" if device == "gpu" else "cuda:1"]
    executable = on_gpu(sample.graph, device_of=lambda node: str(rng.choice(names)), compiles=False)
    for rows, longest in [(5, 3), (0, 3), (9, 0)]:
        assert_agrees(executable, sample.graph, sample.batch(rows, longest))


def test_strings_and_python_functions_stay_on_the_cpu(device):
    calls, net = [], core.Net("mixed")

    def halve(inputs, outputs):
        calls.append(type(inputs[0].data))
        outputs[0].feed(inputs[0].data / 2)

    with core.DeviceScope(CUDA):
        same = net.Cast(net.EQ(["left", "right"]), to=core.DataType.FLOAT)
        net.Exp(net.Python(halve)(net.Scale(same, scale=4.0)), "result")
    workspace.FeedBlob("left", np.array(["a", "b"]))
    workspace.FeedBlob("right", np.array(["a", "c"]))
    workspace.RunNetOnce(net)
    np.testing.assert_allclose(workspace.FetchBlob("result"), np.exp([2, 0]), 1e-6)
    assert calls == [np.ndarray]


def spoilt(field, position, value):
    data = batch(1)
    data[field][position] = value
    return data


BAD_BATCHES = {
    "id": (spoilt("ids1:values", 3, ROWS), DataError),
    "length": (spoilt("ids0:lengths", 2, 99), DataError),
    "hidden infinity": (spoilt("dense", (5, 1), np.inf), NonFiniteError),
    "label": (spoilt("label", 0, np.nan), DataError),
}


def check_refusals(table_tags, monkeypatch):
    model = ranking_model(table_tags=table_tags, dropout=0.2)
    run, reference = Run(model, on_cuda=True), trained_on_cpu(model, [batch(0)], monkeypatch)
    run.step(batch(0))
    for data, kind in BAD_BATCHES.values():
        with pytest.raises(kind) as wanted:
            reference.step(data)
        with pytest.raises(kind) as got:
            run.step(data)
        assert str(got.value) == str(wanted.value)
    assert_same_state(run, reference)
    run.step(batch(2)), reference.step(batch(2))
    assert_same_state(run, reference)


@pytest.mark.parametrize("table_tags", [None, Tags.CPU_ONLY])
def test_a_bad_batch_gets_the_cpus_error_and_writes_nothing(table_tags, device, monkeypatch):
    check_refusals(table_tags, monkeypatch)


def test_a_bad_batch_writes_nothing_through_kernels(kernels, monkeypatch):
    check_refusals(None, monkeypatch)


def test_an_overflow_that_only_the_gpu_meets_is_an_error(device):
    net = core.Net("overflow")
    with core.DeviceScope(CUDA):
        net.AddGradientOperators([net.SumElements(net.MatMul(["x", "weight"]), "loss")])
        net.Scale("weight", "weight", scale=2.0)
    workspace.FeedBlob("x", np.float32([[3.4e38, 0], [0, 0]]))  # rounds to infinity in bfloat16
    workspace.FeedBlob("weight", np.full((2, 2), 0.25, np.float32))
    workspace.CreateNet(net, precision="bfloat16")
    with pytest.raises(NonFiniteError, match="in bfloat16, that passes on the CPU"):
        workspace.RunNet(net)
    assert (workspace.FetchBlob("weight") == 0.25).all()


def test_asking_for_a_gpu_that_is_missing_is_an_error(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    net = core.Net("far")
    net.ConstantFill([], "x", shape=[2], device_option=core.DeviceOption(core.CUDA, 99))
    with pytest.raises(ModelError, match="asks for cuda:99, but PyTorch"):
        workspace.RunNetOnce(net)


def test_missing_pytorch_is_an_error_that_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"pip install 'layermodel\[torch\]'"):
        Trainer(ranking_model(), device="cuda").fit(batch(0))


def test_the_cpu_never_imports_pytorch(monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    script = (
        "import sys, layermodel; from tests.cuda.support import batch, ranking_model;"
        "layermodel.Trainer(ranking_model()).fit(batch(0), epochs=1); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
