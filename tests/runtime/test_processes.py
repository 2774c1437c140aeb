"""The kernel cache and the thread pool, across threads and processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.runtime.cpu import threads
from tests.runtime.graphs import executables

SETUP = """
import os, sys, numpy as np
from layermodel import ops
from tests.runtime.graphs import executables
x = np.ones((4000, 64), np.float32)
compiled, _ = executables(lambda x: ops.reduce_sum(ops.exp(x - 1), 1), x)
assert compiled((x,))["0"].sum() == x.size
"""


def start(script="", **environment):
    return subprocess.Popen([sys.executable, "-c", SETUP + script], env=os.environ | environment)


def test_processes_share_a_cold_cache_and_survive_its_damage(tmp_path):
    racing = [start(LAYERMODEL_CACHE=str(tmp_path)) for _ in range(2)]
    assert [process.wait(120) for process in racing] == [0, 0]
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert files
    for number, (path, data) in enumerate(files.items()):
        path.write_bytes(data[:-40] + bytes(40) if number % 2 else data[:100])
    assert start(LAYERMODEL_CACHE=str(tmp_path)).wait(120) == 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_an_unusable_cache_folder_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert start(LAYERMODEL_CACHE=str(tmp_path / "file" / "cache")).wait(120) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_old_and_new_plans():
    script = """
if not (child := os.fork()):
    fresh, _ = executables(lambda x: ops.tanh(x) * 0 + 2, x)
    os._exit(int(compiled((x,))["0"].sum() != x.size or fresh((x,))["0"].sum() != 2 * x.size))
sys.exit(os.waitpid(child, 0)[1] or "torch" in sys.modules or "numba" in sys.modules)
"""
    assert start(script).wait(120) == 0


def test_threads_share_an_executable():
    compiled, _ = executables(lambda x: ops.reduce_sum(ops.sqrt(x * x), 1), np.ones((3, 64), np.float32))

    def hammer(number):
        batches = [np.full((rows, 64), number, np.float32) for rows in (3000, 1, 500)] * 100
        return all((compiled((x,))["0"] == 64 * number).all() for x in batches)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(hammer, range(6)))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_container_limits(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads.container_cores(tmp_path) == cores


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("LAYERMODEL_THREADS", "many")
    with pytest.raises(ModelError, match="LAYERMODEL_THREADS is 'many'"):
        threads.thread_count()
