"""A script and the command line under `torchrun`, on loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from layermodel import Predictor, Ranker
from layermodel.training.checkpoint import FORMAT
from tests.distributed.jobs import LOOPBACK, ROOT

pytest.importorskip("torch")
TORCHRUN = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
TRAIN = ["layermodel", "train", "rows.csv", "--label", "y", "--model", "fm", "--config", "run.toml"]


@pytest.mark.slow
def test_a_trainer_script_saves_the_model_of_one_process(tmp_path):
    def run(name, *launcher):
        command = [sys.executable, *launcher, Path(__file__).with_name("trainer_script.py"), tmp_path / name]
        variables = os.environ | LOOPBACK | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        loss, rows = done.stdout.split()  # printed once
        return float(loss), int(rows), Predictor.load(tmp_path / name / "model").model.parameters

    (loss, rows, found), (alone, all_rows, expected) = run("two", "-m", *TORCHRUN), run("one")
    assert (loss, rows, all_rows) == (pytest.approx(alone, abs=1e-5), 21, 41)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_a_killed_job_resumes_and_gives_the_model_of_one_process(tmp_path):
    random = np.random.default_rng(0)
    users = random.integers(0, 50, 2000)
    lines = [f"u{user},{random.random():.3f},{int(random.random() < user / 50)}" for user in users]
    (tmp_path / "rows.csv").write_text("\n".join(["user,x,y", *lines]))
    (tmp_path / "run.toml").write_text("checkpoint_seconds = 0\nepochs = 2\nbatch_size = 64")

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | LOOPBACK, **pipes)

    def finish(process):
        try:
            return process.communicate(timeout=300)
        finally:
            process.terminate()

    job, deadline = start(*TORCHRUN, "-m", *TRAIN, "--out", "two"), time.monotonic() + 300
    while (
        not FORMAT.exists(tmp_path / "two.checkpoint") and job.poll() is None and time.monotonic() < deadline
    ):
        time.sleep(0.01)
    if job.poll() is None:
        workers = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(workers[-1]), signal.SIGKILL)
    _, errors = finish(job)
    assert job.returncode == 1 and "SIGKILL" in errors and not (tmp_path / "two").exists(), errors

    jobs = start(*TORCHRUN, "-m", *TRAIN, "--out", "two", "--resume"), start(*TRAIN, "--out", "one")
    (metrics, errors), (alone, _) = map(finish, jobs)
    assert [job.returncode for job in jobs] == [0, 0], errors
    assert errors.count("Resuming from") == errors.count("Saved the model") == 1
    assert len(metrics.splitlines()) == len(alone.splitlines())
    scores = [Ranker.load(tmp_path / name).predict(tmp_path / "rows.csv") for name in ("two", "one")]
    np.testing.assert_allclose(*scores, atol=1e-4)
