"""Size classes, launches that serve many tables, and recorded steps."""

import numpy as np
import pytest

from layermodel import workspace
from layermodel.runtime.cuda.tasks import Task, lanes
from tests.cuda import graphs
from tests.cuda.support import (
    Run,
    assert_agrees,
    assert_same_state,
    batch,
    on_gpu,
    ranking_model,
    trained_on_cpu,
)


def only_segment(run):
    (segment,) = (s for stage in run.executable().stages for s in getattr(stage, "segments", ()))
    return segment


def test_a_size_class_has_room_to_spare_and_wastes_little():
    size_class = pytest.importorskip("layermodel.runtime.cuda.mailbox").size_class
    classes = [size_class(size) for size in range(5000)]
    assert classes == sorted(classes) and len(set(classes[1000:2000])) <= 5
    assert all(size + size // 8 < room <= 1.41 * (size + 1) for size, room in enumerate(classes))


def test_one_recording_serves_ragged_batches(kernels, monkeypatch):
    model = ranking_model(dropout=0.2)
    batches = [batch(seed, longest=longest) for seed, longest in enumerate([9, 4, 0, 6])]
    run = Run(model, on_cuda=True)
    run.step(batches[0])
    segment = only_segment(run)
    frame = segment.frame
    for data in batches[1:]:
        run.step(data)
    assert segment.frame is frame and segment.is_recorded
    # A short last batch keeps the recording, and one that outgrows the buffers drops it.
    for data, is_recorded in [(batch(5, rows=3), True), (batch(6), True), (batch(7, longest=30), False)]:
        run.step(data)
        batches.append(data)
        assert segment.is_recorded == is_recorded
    assert_same_state(run, trained_on_cpu(model, batches, monkeypatch))


def test_a_recording_sees_a_parameter_that_was_fed(kernels, monkeypatch):
    model = ranking_model(tables=1)
    data, run = batch(0, tables=1), Run(model, on_cuda=True)
    start = run.values()
    for _ in range(2):
        run.step(data)
    for name, value in zip(run.state, start):
        run.store.feed_blob(name, value)
    run.step(data)
    assert only_segment(run).is_recorded
    assert_same_state(run, trained_on_cpu(model, [data], monkeypatch))


def test_more_tables_take_no_more_launches(kernels):
    def launches(tables):
        run = Run(ranking_model(tables), on_cuda=True)
        run.feed(batch(0, rows=50, tables=tables))
        run.program = run.store.create_net(run.net, keep=[])
        plan = only_segment(run).plan
        return len(plan.reads), len(plan.writes)

    assert launches(2) == launches(12)


def test_batches_that_stay_on_the_device_are_read_in_place(kernels, monkeypatch):
    model, batches = ranking_model(tables=1), [batch(0, tables=1), batch(1, tables=1, longest=3)]
    resident = [{name: workspace.ResidentArray(x) for name, x in data.items()} for data in batches]
    run = Run(model, on_cuda=True)
    for data in [*resident, batches[1], resident[0]]:
        run.step(data)
    assert all(x.device is not None for x in resident[0].values())
    np.testing.assert_array_equal(run.store.fetch_blob(run.blobs["dense"]), batches[0]["dense"])
    assert_same_state(run, trained_on_cpu(model, [*batches, *batches[::-1]], monkeypatch))
    assert_same_state(run, trained_on_cpu(model, [*resident, *resident[::-1]], monkeypatch))


def test_large_and_small_arrays_share_a_mailbox(kernels, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("layermodel.runtime.cuda.mailbox"), "_LARGE", 1000)
    wide, narrow = graphs.normal(40, 30), graphs.normal(40, 1)
    graph = graphs.traced(lambda a, b: [a * b], wide, narrow)
    executable = on_gpu(graph)
    for rows in (40, 7, 1):
        assert_agrees(executable, graph, (wide[:rows], narrow[-rows:]))
    assert_agrees(executable, graph, (wide[::-1], narrow[::-1]))


@pytest.mark.parametrize("count", [1, 2, 6])
def test_lanes_keep_every_dependency(count):
    rng, tasks = np.random.default_rng(count), []
    for _ in range(60):
        tasks.append(Task([None], [task for task in tasks[-9:] if rng.random() < 0.15]))
    ended, ends = {}, [set() for _ in range(count)]
    for task, lane, awaited in lanes(tasks, count):
        before = ends[lane].union(*(ended[other] for other in awaited))
        assert before.issuperset(task.after)
        ends[lane] = ended[task] = before | {task}
    assert list(ended) == tasks and all(ends)


def test_bfloat16_is_close_to_float32(kernels, monkeypatch):
    model = ranking_model()
    run, exact = (
        Run(model, on_cuda=True, precision="bfloat16"),
        trained_on_cpu(model, [batch(0)], monkeypatch),
    )
    run.step(batch(0))
    assert_same_state(run, exact, 0.02)
    assert not all(np.allclose(a, b, 0, 1e-5, equal_nan=True) for a, b in zip(run.values(), exact.values()))
