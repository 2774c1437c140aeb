"""Size classes, launches that serve many tables, and recorded steps."""

import numpy as np
import pytest

from tests.cuda.support import Run, assert_same_state, batch, ranking_model, trained_on_cpu


def only_segment(run):
    (segment,) = (s for stage in run.executable().stages for s in getattr(stage, "segments", ()))
    return segment


def test_a_size_class_has_room_to_spare_and_wastes_little():
    size_class = pytest.importorskip("layermodel.runtime.cuda.replay").size_class
    classes = [size_class(size) for size in range(5000)]
    assert classes == sorted(classes) and len(set(classes[1000:2000])) <= 5
    assert all(size + size // 8 <= room <= 1.41 * size for size, room in enumerate(classes))


def test_one_recording_serves_ragged_batches(kernels, monkeypatch):
    model = ranking_model(dropout=0.2)
    batches = [batch(seed, longest=longest) for seed, longest in enumerate([9, 4, 0, 6])]
    run = Run(model, on_cuda=True)
    run.step(batches[0])
    segment = only_segment(run)
    frame = segment.frame
    for data in batches[1:]:
        run.step(data)
    assert segment.frame is frame and len(segment.recordings) == 1
    # A short last batch keeps the recording, and one that outgrows the buffers drops it.
    for data, recordings in [(batch(5, rows=3), 1), (batch(6), 1), (batch(7, longest=30), 0)]:
        run.step(data)
        batches.append(data)
        assert len(segment.recordings) == recordings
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
    assert len(only_segment(run).recordings) == 1
    assert_same_state(run, trained_on_cpu(model, [data], monkeypatch))


def test_more_tables_take_no_more_launches(kernels):
    def launches(tables):
        run = Run(ranking_model(tables), on_cuda=True)
        run.feed(batch(0, rows=50, tables=tables))
        run.program = run.store.create_net(run.net, keep=[])
        plan = only_segment(run).plan
        return len(plan.reads), len(plan.writes)

    assert launches(2) == launches(12)


def test_bfloat16_is_close_to_float32(kernels, monkeypatch):
    model = ranking_model()
    run, exact = (
        Run(model, on_cuda=True, precision="bfloat16"),
        trained_on_cpu(model, [batch(0)], monkeypatch),
    )
    run.step(batch(0))
    assert_same_state(run, exact, 0.02)
    assert not all(np.allclose(a, b, 0, 1e-5, equal_nan=True) for a, b in zip(run.values(), exact.values()))
