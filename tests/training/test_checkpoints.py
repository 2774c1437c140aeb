import errno
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from layermodel import Predictor, Trainer, optimizers
from layermodel.errors import ModelError, NonFiniteError
from layermodel.serving import storage
from layermodel.training.checkpoint import Checkpoint
from tests.training.models import OnCheck, assert_same_bits, click_model, clicks, table_model

KEPT = Path(__file__).parents[1] / "fixtures" / "checkpoints"
TRAIN, VALID = clicks(100), clicks(40, seed=1)
COURSE = {"epochs": 3, "batch_size": 16, "averaging": 0.5, "check_every": 2, "patience": 99}


def interrupt_at(step):
    return OnCheck(lambda progress: progress.step == step and signal.raise_signal(signal.SIGINT))


def test_the_accumulator_comes_back(tmp_path):
    for epochs in (1, 2):
        trainer = Trainer(table_model(1, optimizers.AdagradOptimizer(0.1, epsilon=0)))
        trainer.parameters["embedding/w"][:] = 1
        trainer.fit({"id": [0]}, epochs=epochs, checkpoint=tmp_path / "c", resume=True)
    assert trainer.parameters["embedding/w"].item() == approx(0.829289, abs=1e-6)


@pytest.mark.parametrize("step", [2, 10, 14])
def test_ctrl_c_leaves_a_checkpoint_that_resumes_to_the_same_bits(step, tmp_path):
    whole, first, second = (Trainer(click_model(batch_norm=True)) for _ in range(3))
    expected = whole.fit(TRAIN, VALID, **COURSE)
    with pytest.raises(KeyboardInterrupt):
        first.fit(TRAIN, VALID, **COURSE, checkpoint=tmp_path / "c", callbacks=[interrupt_at(step)])
    assert Checkpoint.read(tmp_path / "c").progress.step == step
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert second.fit(TRAIN, VALID, **COURSE, checkpoint=tmp_path / "c", resume=True) == expected
    assert_same_bits(second.parameters, whole.parameters)


def test_resuming_a_finished_run_changes_nothing(tmp_path):
    trainers = [Trainer(click_model()) for _ in range(2)]
    for trainer in trainers:
        trainer.fit(TRAIN, VALID, **COURSE, checkpoint=tmp_path / "c", resume=True)
    assert_same_bits(*(trainer.parameters for trainer in trainers))


def test_resuming_another_run_is_refused(tmp_path):
    course = COURSE | {"checkpoint": tmp_path / "c", "resume": True}
    Trainer(click_model()).fit(TRAIN, VALID, **course)
    for trainer, train, change, message in [
        (Trainer(click_model()), TRAIN, {"batch_size": 8}, "batch_size 16, not 8"),
        (Trainer(click_model(), seed=1), TRAIN, {}, "seed 0, not 1"),
        (Trainer(click_model()), TRAIN | {"label": ~TRAIN["label"]}, {}, "other training rows"),
        (Trainer(click_model(batch_norm=True)), TRAIN, {}, "other layers"),
        (Trainer(click_model(ids=30)), TRAIN, {}, "another model"),
    ]:
        with pytest.raises(ModelError, match=message):
            trainer.fit(train, VALID, **course | change)


def test_a_broken_parameter_is_never_saved_over_a_good_one(tmp_path):
    trainer = Trainer(table_model(2, optimizers.SgdOptimizer(1)))
    trainer.parameters["embedding/w"][0] = 5
    trainer.fit({"id": [0]}, epochs=1, checkpoint=tmp_path / "c")
    trainer.save(tmp_path / "model")
    trainer.parameters["embedding/w"][1] = np.nan
    with pytest.raises(NonFiniteError, match="embedding/w"):
        trainer.fit({"id": [0]}, epochs=1, checkpoint=tmp_path / "c")
    with pytest.raises(NonFiniteError, match="embedding/w"):
        trainer.save(tmp_path / "model")
    assert Checkpoint.read(tmp_path / "c").state["embedding/w"].ravel().tolist() == [4, 0]
    assert Predictor.load(tmp_path / "model").run([np.int64([0, 1])])[0].ravel().tolist() == [4, 0]


def test_a_save_cut_off_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    def full_disk(path, tensors):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    course = COURSE | {"checkpoint": tmp_path / "c", "resume": True}
    Trainer(click_model()).fit(TRAIN, **course | {"epochs": 1})
    monkeypatch.setattr(storage, "write_tensors", full_disk)
    with pytest.raises(OSError):
        Trainer(click_model()).fit(TRAIN, **course)
    assert Checkpoint.read(tmp_path / "c").progress.step == 7
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


@pytest.mark.parametrize("kept", sorted(KEPT.glob("format_*")), ids=lambda path: path.name)
def test_checkpoints_of_every_format_resume(kept, tmp_path):
    shutil.copytree(kept, tmp_path / "c")
    assert Checkpoint.read(tmp_path / "c").progress.step == 10
    whole, resumed, steps = Trainer(click_model(batch_norm=True)), Trainer(click_model(batch_norm=True)), []
    whole.fit(TRAIN, VALID, **COURSE)
    watch = OnCheck(lambda progress: steps.append(progress.step))
    resumed.fit(TRAIN, VALID, **COURSE, checkpoint=tmp_path / "c", resume=True, callbacks=[watch])
    assert steps[0] == 12
    assert resumed.evaluate(VALID)["loss"] == approx(whole.evaluate(VALID)["loss"], abs=1e-3)
