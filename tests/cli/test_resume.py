"""Training in real processes, stopped by real signals."""

import random
import signal
import subprocess
import sys
import time

import pytest

from layermodel.training import checkpoint
from tests.cli.test_commands import write_rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
# With a checkpoint after every step, most of the time goes into saving, and so do most kills.
CONFIG = "epochs = 12\npatience = 99\ncheckpoint_seconds = 0\n[options]\nmembers = 2\nhidden = [8]\n"


def start(folder, out):
    command = ["train", "rows.csv", "--label", "y", "--config", "run.toml", "--out", out, "--resume"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "layermodel", *command], cwd=folder, text=True, **pipes)


def wait_for_a_check(process):
    return any(line.startswith("epoch") for line in process.stderr)


def finish(process, status=0):
    _, errors = process.communicate(timeout=300)
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors


@pytest.mark.parametrize("kills", [2, pytest.param(15, marks=pytest.mark.slow)])
def test_a_killed_run_resumes_to_the_same_bits(kills, tmp_path, monkeypatch):
    monkeypatch.delenv("LAYERMODEL_EXECUTOR")
    write_rows(tmp_path / "rows.csv", 400)
    (tmp_path / "run.toml").write_text(CONFIG if kills == 2 else CONFIG.replace("12", "40"))
    finish(start(tmp_path, "whole"))
    process, chance, steps = start(tmp_path, "cut"), random.Random(0), []
    assert wait_for_a_check(process)
    process.send_signal(signal.SIGINT)
    assert "--resume" in finish(process, 130)
    for _ in range(kills):
        process = start(tmp_path, "cut")
        wait_for_a_check(process)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.communicate()
        steps.append(checkpoint.Checkpoint.read(tmp_path / "cut.checkpoint").progress.step)
    finish(start(tmp_path, "cut"))
    assert 0 < steps[0] < steps[-1]
    for name in ("{}/tensors.safetensors", "{}/manifest.json", "{}.checkpoint/tensors.safetensors"):
        assert (tmp_path / name.format("cut")).read_bytes() == (tmp_path / name.format("whole")).read_bytes()
    assert not [path.name for path in tmp_path.iterdir() if path.name.startswith(".")]
