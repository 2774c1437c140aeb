"""Several processes give what one gives. Importing PyTorch is slow, so each job runs many cases."""

import pickle
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from layermodel.training.checkpoint import Checkpoint
from tests.distributed import models, workers
from tests.distributed.jobs import ROOT, launch

pytest.importorskip("torch")
COMPILED = ["split", "whole", "adagrad", "normalised", "bad id, split", "nan, split"]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    return folder / "killed", launch("killed", 2, folder, LAYERMODEL_EXECUTOR="array")


@pytest.fixture(scope="module")
def results(tmp_path_factory, killed):
    """Each process's result of a case.

    Three run all cases on the array executor, through sockets. Two run some compiled, sharing memory.
    """

    @cache
    def job(processes):
        folder = tmp_path_factory.mktemp("job")
        shutil.copytree(killed[0], folder / "killed")
        as_on_a_cluster = {"LAYERMODEL_EXECUTOR": "array", "LAYERMODEL_SHARED_MEMORY": "0"}
        settings = {"CASES": ";".join([*COMPILED, "exchanges"])} if processes == 2 else as_on_a_cluster
        for status, output in launch("cases", processes, folder, **settings):
            assert status == 0, output
        return [pickle.loads((folder / f"results-{rank}").read_bytes()) for rank in range(processes)]

    def of(case, processes=3):
        found = [each[case] for each in job(processes)]
        for result in found:
            if isinstance(result, Exception):
                raise result
        return found

    return of


@pytest.fixture
def alone(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERMODEL_EXECUTOR", "array")
    return lambda case: workers.cases(tmp_path)[case]()


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("name", "processes"), [*((name, 3) for name in models.MODELS), *((name, 2) for name in COMPILED[:4])]
)
def test_ten_steps_equal_those_of_one_process(results, alone, name, processes):
    expected = alone(name)
    for found in results(name, processes):
        assert found["steps"] == (expected["steps"] if name == "pairwise" else 10)  # groups stay whole
        np.testing.assert_allclose(found["losses"], expected["losses"], atol=1e-5)
        assert_close(found["state"], expected["state"])
        assert_close(found["metrics"], expected["metrics"])


def test_parcels_of_any_size_arrive_through_sockets_and_through_shared_memory(results):
    assert results("exchanges", 3) == ["Wire"] * 3
    assert results("exchanges", 2) == ["Mailbox" if sys.platform == "linux" else "Wire"] * 2


def test_tags_decide_what_a_process_holds(results):
    def rows(case, blob):
        return sorted(result["held"][blob][0] for result in results(case))

    assert rows("split", "one/w") == rows("adagrad", "one/w_avg_squared_sum") == [13, 14, 14]
    assert rows("whole", "one/w") == [1, 1, 41]
    assert rows("dense penalty", "one/w") == [41, 41, 41]


@pytest.mark.parametrize(
    ("case", "processes"),
    [
        *((f"bad id, {name}", 3) for name in ("split", "whole")),
        *((f"nan, {name}", 3) for name in ("split", "dense only", "normalised")),
        *((case, 2) for case in COMPILED[4:]),
    ],
)
def test_a_step_refused_on_one_process_writes_nothing_anywhere(results, case, processes):
    first, *others = results(case, processes)
    kind, message, changed, later_steps = first
    assert all(other == first for other in others)
    assert (changed, later_steps) == ([], 1)
    if case.startswith("nan"):
        assert kind == "NonFiniteError" and "dense' holds nan" in message
    else:
        assert kind == "DataError" and "bag:values' holds 23" in message and "has 23 rows" in message


@pytest.mark.parametrize("name", workers.ZOO)
def test_a_ranker_predicts_as_after_one_process(results, alone, name):
    expected = alone(f"zoo {name}")
    for found in results(f"zoo {name}"):
        # A listwise loss ignores the last bias, whose gradient is therefore only rounding.
        shift = np.mean(found - expected) if name == "listwise" else 0
        np.testing.assert_allclose(found - shift, expected, atol=1e-4 if shift else 1e-3)


def test_saved_and_warm_started_models_have_whole_tables(results, alone):
    expected = alone("saved")
    for found in results("saved"):
        for parameters, wanted in zip(found, expected):
            assert_close(parameters, wanted)


def test_parameters_that_stay_on_a_device_train_alike(results):
    expected = workers.on_device("cpu")
    for found in results("simulated gpu"):
        assert_close(found, expected)


def test_one_callback_stops_all(results):
    assert results("stopped") == [3, 3, 3]


def test_processes_with_different_rows_are_refused(results):
    assert all("Process 1 has other rows than process 0" in message for message in results("other rows"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs shared memory")
@pytest.mark.parametrize(("case", "shares"), [("file", [1 / 3] * 3), ("file, second apart", [0.5, 1, 0.5])])
def test_the_processes_of_a_machine_share_the_work_on_a_file(results, alone, case, shares):
    *expected, all_work = alone("file")
    for (*found, work), share in zip(results(case), shares):
        assert found == expected and work / all_work == pytest.approx(share, abs=0.08)


def test_a_bad_row_is_reported_as_by_one_process(results, alone):
    assert "row 402" in alone("bad file") and results("bad file") == [alone("bad file")] * 3


@pytest.mark.parametrize(
    ("case", "difference"), [("other file", {"line": "u1,2,a,0,0"}), ("other label", {"label": "z"})]
)
def test_inputs_that_differ_are_not_mixed(results, tmp_path, case, difference):
    usual, other = workers.prepared(tmp_path)[0], workers.prepared(tmp_path, **difference)[0]
    assert usual != other and [found[0] for found in results(case)] == [usual, other, usual]


def test_a_killed_process_ends_the_job_with_a_message(killed):
    folder, ((status, output), (own_status, _)) = killed
    assert (status, own_status) == (1, 9)
    assert "ClusterError: Process 0 of 2 lost contact" in output and "--resume" in output
    assert Checkpoint.read(folder).progress.step == 3


@pytest.mark.slow
def test_a_stalled_process_ends_the_job_after_the_time_out(tmp_path):
    (status, output), _ = launch("stalled", 2, tmp_path, LAYERMODEL_EXECUTOR="array", LAYERMODEL_TIMEOUT="15")
    assert status == 1
    assert "Process 0 of 2 lost contact" in output and "Timed out" in output


def test_a_checkpoint_of_two_resumes_on_three_and_on_one(results, killed, alone, tmp_path):
    unbroken = alone("resumed")
    shutil.copytree(killed[0], tmp_path / "copy")
    for found in [*results("resumed"), workers.long_run(tmp_path / "copy")]:
        assert_close(found, unbroken)


def test_one_process_does_not_import_torch():
    script = (
        "import sys; from tests.distributed import workers; workers.stopped_by_one(); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_every_model_compiled_on_three_processes_that_share_memory(alone, tmp_path):
    names, folder = [*models.MODELS, "zoo default", "zoo din"], tmp_path / "job"
    folder.mkdir()
    for status, output in launch("cases", 3, folder, CASES=";".join(names)):
        assert status == 0, output
    found = pickle.loads((folder / "results-2").read_bytes())
    assert not [result for result in found.values() if isinstance(result, Exception)]
    for name in names:
        if name in models.MODELS:
            assert_close(found[name]["state"], alone(name)["state"])
        else:
            np.testing.assert_allclose(found[name], alone(name), atol=1e-3)
