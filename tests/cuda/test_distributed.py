"""As much of distributed training as one GPU can run, against one process on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.distributed import workers
from tests.distributed.jobs import launch

pytestmark = pytest.mark.gpu
# NCCL refuses two processes on one GPU. Its job runs array code, so that only the other compiles kernels.
JOBS = {
    "nccl": (1, {"LAYERMODEL_SHARED_MEMORY": "0", "LAYERMODEL_EXECUTOR": "array"}),
    "gloo": (2, {}),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
    folder = tmp_path_factory.mktemp("jobs")
    with ThreadPoolExecutor() as pool:
        started = {
            backend: pool.submit(launch, "gpu", processes, folder, BACKEND=backend, **settings)
            for backend, (processes, settings) in JOBS.items()
        }
        yield folder, started


@pytest.mark.parametrize("backend", JOBS)
def test_ten_steps_and_a_refused_one_equal_those_on_the_cpu(jobs, backend):
    (folder, started), expected = jobs, workers.on_device("cpu")
    outcomes = started[backend].result()
    assert not any(status for status, _ in outcomes), "\n".join(output for _, output in outcomes)
    for rank in range(len(outcomes)):
        with np.load(folder / f"parameters-{rank}-of-{len(outcomes)}.npz") as found:
            assert found.keys() == expected.keys()
            for name, array in expected.items():
                np.testing.assert_allclose(found[name], array, rtol=0, atol=1e-3, err_msg=name)
