from dataclasses import replace

import numpy as np
import pytest

import layermodel
from benchmarks.checking import difference_from_array_executor
from layermodel.runtime.cpu.kernels import bfloat16
from tests.runtime.workload import small_run


@pytest.mark.parametrize("name", ["dlrm", "multihot", "deepfm", "dcn", "odd-tiny"])
def test_wholly_compiled_and_equal_to_the_array_executor(name):
    loss_error, rows_error = difference_from_array_executor(small_run(name).workload)
    assert loss_error < 1e-5
    assert rows_error < 1e-2


@pytest.mark.parametrize("batch", [1, 77, 300])
def test_bfloat16_rounds_the_products_and_nothing_else(batch):
    workload = replace(small_run("odd-dot").workload, batch=batch)
    loss_error, rows_error = difference_from_array_executor(workload, "bfloat16")
    assert (1e-7 if bfloat16.is_supported() else -1) < loss_error < 1e-2
    assert rows_error < 0.3


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    states = []
    for threads in "125":
        monkeypatch.setenv("LAYERMODEL_THREADS", threads)
        run = small_run("odd-dot", batch=701)
        states.append((run.train(), {name: array.tobytes() for name, array in run.state.items()}))
    assert states[0] == states[1] == states[2]


def test_results_do_not_depend_on_the_first_batch():
    warmed, fresh = small_run("odd-bags"), small_run("odd-bags")
    other = small_run("odd-bags", batch=2)
    warmed.program.run(other.arrays(other.batches[0]))
    assert warmed.train() == fresh.train()


def test_changing_sizes_compile_nothing_new():
    run = small_run("multihot")
    first = run.program.executable_for(run.arrays(run.batches[0]))
    for rows in (1, 0, 2000, 17):
        batch = small_run("multihot", batch=rows).batches[0] if rows else _empty(run.batches[0])
        assert np.isfinite(run.step(batch))
        assert run.program.executable_for(run.arrays(batch)) is first


def _empty(batch):
    return type(batch)(
        batch.dense[:0], [x[:0] for x in batch.lengths], [x[:0] for x in batch.ids], batch.label[:0]
    )


def test_profile_names_layers_and_kernels():
    run = small_run("dlrm")
    with layermodel.profiling() as profile:
        run.train()
    assert profile.runs == 3
    assert {"matrix product", "pooled lookup", "sparse update", "dense update"} <= set(profile.by("kernel"))
    assert profile.by("layer")["fc_auto_0"] > 0
    assert "Not compiled: nothing." in str(profile)
    run.train()
    assert profile.runs == 3
