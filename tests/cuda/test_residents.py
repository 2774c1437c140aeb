"""Parameters stay on the device, and everything on the CPU still sees their newest values."""

from collections import Counter

import numpy as np
import pytest

from layermodel import Predictor, Trainer, core, workspace
from layermodel.runtime.program import Program
from layermodel.training.progress import Callback
from tests.cuda.support import ROWS, WIDTH, Run, assert_same_state, batch, ranking_model, trained_on_cpu


@pytest.fixture
def table_copies(monkeypatch):
    """Counts the copies of embedding tables, by direction."""
    from layermodel.runtime.cuda.devices import Device

    counts = Counter()

    def counting(name, method):
        def counted(self, array, out=None):
            counts[name] += tuple(array.shape) == (ROWS, WIDTH)
            return method(self, array, out)

        return counted

    for name in ("upload", "download"):
        monkeypatch.setattr(Device, name, counting(name, getattr(Device, name)))
    return counts


def adding_net(name, amount, device=None):
    net = core.Net(name)
    with core.DeviceScope(device):
        net.Add(["total", net.ConstantFill("total", f"{name}_amount", value=amount)], "total")
    return net


def test_tables_move_only_when_they_are_asked_for(device, table_copies, monkeypatch):
    model, batches = ranking_model(), [batch(seed) for seed in range(6)]
    run = Run(model, on_cuda=True)
    table_copies.clear()
    for data in batches[:3]:
        run.step(data)
    assert table_copies == Counter(upload=2)
    run.values(), run.values()
    for data in batches[3:]:
        run.step(data)
    assert table_copies == Counter(upload=2, download=2)
    assert_same_state(run, trained_on_cpu(model, batches, monkeypatch))


@pytest.mark.parametrize("cpu_executor", ["array", "compiled"])
def test_feeding_fetching_and_cpu_nets_share_a_blob(cpu_executor, device, monkeypatch):
    workspace.FeedBlob("total", np.zeros(2000, np.float32))
    on_gpu, on_cpu = adding_net("on_gpu", 1.0, core.DeviceOption(core.CUDA)), adding_net("on_cpu", 10.0)
    workspace.CreateNet(on_gpu, keep=[])
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", cpu_executor)
    workspace.CreateNet(on_cpu, keep=[])
    for net in (on_gpu, on_gpu, on_cpu, on_gpu, on_cpu, on_cpu, on_gpu):
        workspace.RunNet(net)
    fetched = workspace.FetchBlob("total")
    assert type(fetched) is np.ndarray and (fetched == 34).all()
    workspace.RunNet(on_gpu)
    assert (fetched == 34).all()
    workspace.current().view_blob("total")[:] += 100
    workspace.RunNet(on_gpu)
    assert (workspace.FetchBlob("total") == 136).all()
    for size in (2000, 3):
        workspace.RunNet(on_gpu)
        workspace.FeedBlob("total", np.full(size, 5, np.float32))
        workspace.RunNet(on_gpu, 2)
        assert workspace.FetchBlob("total").tolist() == [7] * size


def test_a_program_updates_plain_arrays_in_place(device):
    program, total = Program(adding_net("add", 1.0, core.DeviceOption(core.CUDA))), np.zeros(3, np.float32)
    program.run((total,))
    total += 10
    program.run((total,))
    assert total.tolist() == [12] * 3
    total.flags.writeable = False
    with pytest.raises(ValueError, match="must be writable"):
        program.run((total,))


def cpu_trainer(model, monkeypatch, **fit):
    with monkeypatch.context() as patch:
        patch.setenv("LAYERMODEL_EXECUTOR", "array")
        trainer = Trainer(model)
        trainer.fit(**fit)
    return trainer


def assert_same_parameters(got, wanted):
    for name, array in wanted.items():
        assert type(got[name]) is np.ndarray
        np.testing.assert_allclose(got[name], array, 1e-4, 1e-5, err_msg=name)


FIT = {"train": batch(0, 128), "valid": batch(1, 40), "batch_size": 16, "averaging": 0.5}


def test_a_trained_model_is_that_of_the_cpu_and_opens_there(device, tmp_path, monkeypatch):
    model = ranking_model(dropout=0.2)
    trainer = Trainer(model, device="cuda")
    trainer.fit(**FIT, epochs=2)
    trainer.save(tmp_path / "model")
    reference = cpu_trainer(model, monkeypatch, **FIT, epochs=2)
    assert_same_parameters(trainer.parameters, reference.parameters)
    monkeypatch.delenv("LAYERMODEL_EXECUTOR", raising=False)
    features = [array for name, array in batch(2).items() if name != "label"]
    scores = Predictor.load(tmp_path / "model").run(features)[0]
    np.testing.assert_allclose(scores, reference.predictor().run(features)[0], 1e-4)


def test_a_trainer_moves_tables_at_checks_only(device, table_copies):
    trainer = Trainer(ranking_model(), device="cuda")
    table_copies.clear()
    trainer.fit(FIT["train"], batch_size=16, epochs=1, check_every=100)
    assert table_copies == Counter(upload=2, download=2)


def test_a_callback_sees_the_newest_parameters(device):
    trainer, seen = Trainer(ranking_model(), device="cuda"), []

    class Watch(Callback):
        def on_progress(self, progress):
            seen.append((progress.step, trainer.parameters["optimizer_iteration"].item()))

    trainer.fit(FIT["train"], batch_size=16, epochs=1, check_every=100, callbacks=[Watch()])
    assert seen and all(step == iteration for step, iteration in seen)


@pytest.mark.parametrize("first_on_gpu", [True, False])
def test_a_checkpoint_resumes_on_the_other_device(first_on_gpu, device, tmp_path, monkeypatch):
    model, fit = ranking_model(dropout=0.2), FIT | {"checkpoint": tmp_path / "checkpoint", "resume": True}
    for epochs, on_gpu in ((1, first_on_gpu), (2, not first_on_gpu)):
        if on_gpu:
            trainer = Trainer(model, device="cuda")
            trainer.fit(**fit, epochs=epochs)
        else:
            trainer = cpu_trainer(model, monkeypatch, **fit, epochs=epochs)
    assert_same_parameters(trainer.parameters, cpu_trainer(model, monkeypatch, **FIT, epochs=2).parameters)
